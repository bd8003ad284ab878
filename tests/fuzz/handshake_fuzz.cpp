// What a connection can reach before it has proved anything, and the PeerInfo that ranks exchange at init.
#include <algorithm>

#include "bootstrap/registry.hpp"
#include "lib/job/peer_table.hpp"
#include "lib/join/job_file.hpp"
#include "lib/join/messages.hpp"
#include "lib/net/connector.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace comm {
namespace {

constexpr int size = 4;
constexpr int self = 1;

void peer_hello(Bytes input) {
    constexpr uint64_t token = 0x1234;
    const auto hello = Reader(input).get<PeerHello>();
    if (hello.fault(token, self, size) != nullptr) return;
    expect(hello.token == token && hello.version == wire_version && hello.to == self);
    expect(hello.from < size && hello.from != self);
    expect(hello.answer().fault(token, static_cast<int>(hello.from), size) != nullptr);  // an answer opens nothing
}

// The input is laid over valid ones, so that most inputs get past the first check.
void peer_infos(Bytes input) {
    const auto allgather = [&](Bytes mine, MutableBytes all, Duration /*timeout*/) {
        for (size_t i = 0; i < all.size(); ++i) {
            all[i] = mine[i % mine.size()] ^ (i < input.size() ? input[i] : std::byte{});
        }
    };
    const PeerTable peer_table = exchange_peer_info(self, size, allgather, forever, PeerInfo{});
    expect(peer_table.members.size() == size && peer_table.crowding >= 1 && peer_table.crowding <= size);
    for (const ProcessInfo& member : peer_table.members) {
        expect(member.host_name.back() == '\0');
        for (const Address& address : member.addresses.unpacked()) expect(!address.text().empty());
    }
}

void client_hellos(Bytes input) {
    bootstrap::Registry registry;
    for (Reader reader(input); !reader.rest().empty() && !registry.complete();) {
        const Bytes message = reader.get_bytes();
        const bootstrap::ClientHello hello = bootstrap::decode_client_hello(message);
        expect(hello.rank >= 0 && hello.rank < hello.size && hello.size <= COMM_MAX_RANKS);
        registry.add(hello);
        if (registry.complete()) {
            expect(registry.payloads().size() == hello.payload.size() * static_cast<size_t>(hello.size));
        } else {
            expect(!registry.absence().empty());
        }
    }
}

void server_messages(Bytes input) {
    may_refuse([&] { open_hello(input); });
    const bootstrap::Reply reply = bootstrap::decode_reply(input);
    expect(reply.payloads.size() < input.size() && reply.status <= COMM_ERR_UNSUPPORTED);
}

void join_messages(Bytes input) {
    may_refuse([&] { expect(join::Hello::decode(input).process.find('\n') == std::string::npos); });
    const join::Notice notice = join::Notice::decode(input);
    may_refuse([&] { throw join::decode_refusal(notice.body); });
    const join::Placement place = join::Placement::decode(notice.body);
    expect(0 < place.members && place.members <= place.rank && place.rank < place.size);
}

// After a valid beginning, so that most inputs reach the lines.
void job_file(Bytes input) {
    const auto file = join::JobFile::parse("libcomm job file 1\ntoken 1\nmember 1 2 3 " + std::string(as_text(input)));
    const auto again = join::JobFile::parse(file.text());
    expect(again.token == file.token && again.contacts.size() == file.contacts.size());
}

}  // namespace

void fuzz(Bytes input) {
    constexpr std::array parsers{peer_hello, peer_infos, client_hellos, server_messages, join_messages, job_file};
    Reader reader(input);
    const auto parser = parsers[reader.get<uint8_t>() % parsers.size()];
    parser(reader.rest());
}

}  // namespace comm
