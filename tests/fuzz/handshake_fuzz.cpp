// What a stranger can reach before it has proved anything, and the cards that ranks swap at init.
#include <algorithm>

#include "bootstrap/roll.hpp"
#include "lib/job/control_message.hpp"
#include "lib/job/peer_table.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace comm {
namespace {

constexpr int size = 4;
constexpr int self = 1;

void greeting(Bytes input) {
    constexpr uint64_t token = 0x1234;
    const auto heard = Reader(input).get<Greeting>();
    if (heard.fault(token, self, size) != nullptr) return;
    expect(heard.token == token && heard.version == wire_version && heard.to == self);
    expect(heard.from < size && heard.from != self);
    expect(heard.answer().fault(token, static_cast<int>(heard.from), size) != nullptr);  // an answer is no greeting
}

// The input is laid over sound cards, so that most inputs get past the first check.
void cards(Bytes input) {
    const auto allgather = [&](Bytes mine, MutableBytes all, Duration /*timeout*/) {
        for (size_t i = 0; i < all.size(); ++i) {
            all[i] = mine[i % mine.size()] ^ (i < input.size() ? input[i] : std::byte{});
        }
    };
    const PeerTable peer_table = exchange_peer_info(self, size, allgather, forever, PeerInfo{});
    expect(peer_table.members.size() == size && peer_table.crowding >= 1 && peer_table.crowding <= size);
    for (const ProcessInfo& member : peer_table.members) {
        expect(member.host_name.back() == '\0' && describe_rank(0, member).size() < 100);
        for (const Address& address : member.addresses) expect(!address.text().empty());
    }
}

void guests(Bytes input) {
    meeting::Roll roll;
    for (Reader reader(input); !reader.rest().empty() && !roll.complete();) {
        const Bytes message = reader.get_bytes();
        const meeting::Greeting guest = meeting::decode_greeting(message);
        expect(guest.rank >= 0 && guest.rank < guest.size && guest.size <= COMM_MAX_RANKS);
        roll.admit(guest);
        if (roll.complete()) {
            expect(roll.cards().size() == guest.card.size() * static_cast<size_t>(guest.size));
        } else {
            expect(!roll.absence().empty());
        }
    }
}

void host(Bytes input) {
    may_refuse([&] { meeting::decode_welcome(input); });
    const meeting::Reply reply = meeting::decode_reply(input);
    expect(reply.cards.size() < input.size() && reply.status <= COMM_ERR_UNSUPPORTED);
}

}  // namespace

void fuzz(Bytes input) {
    constexpr std::array parsers{greeting, cards, guests, host};
    Reader reader(input);
    const auto parser = parsers[reader.get<uint8_t>() % parsers.size()];
    parser(reader.rest());
}

}  // namespace comm
