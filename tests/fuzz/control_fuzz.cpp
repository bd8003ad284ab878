// Control messages, decoded and then handled by the parts that act on them, in any order and from any rank.
#include <algorithm>

#include "lib/control/deadlock_detector.hpp"
#include "lib/control/hang_detector.hpp"
#include "lib/control/shrink_agreement.hpp"
#include "lib/job/connection_manager.hpp"
#include "lib/net/socket.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace comm {
namespace {

constexpr int size = 5;
constexpr int self = 1;

// The other members have no address, so nothing that is sent to them leaves the process.
CommInfo make_info() {
    const auto allgather = [](Bytes mine, MutableBytes all, Duration /*timeout*/) {
        for (size_t rank = 0; rank < size; ++rank) {
            auto envelope = load<PeerInfoEnvelope>(mine);
            auto info = load<PeerInfo>(bytes_of(envelope.contents));
            info.member.network += rank;
            info.member.addresses = {};
            copy_bytes(mutable_bytes_of(envelope.contents), bytes_of(info));
            copy_bytes(all.subspan(rank * sizeof envelope), bytes_of(envelope));
        }
    };
    return {std::make_shared<Job>(self, size, allgather, Settings{}), 0, self, {0, 1, 2, 3, 4}, {LogLevel::warn, self}};
}

class Rank {
public:
    explicit Rank(const CommInfo& info) : info_(info) { recorder_.enter({.count = 1, .kind = CallKind::allreduce}, 0); }

    // Something happens to this rank, or it gets a message.
    void step(Reader& input) {
        const auto choice = input.get<uint8_t>();
        const int peer = (self + 1 + choice % (size - 1)) % size;
        switch (choice / (size - 1)) {
        case 0: hang_detector_.begin_stall({peer}, "a call", Duration::zero()); break;
        case 1: hang_detector_.end_stall(); break;
        case 2: recorder_.complete(); break;
        case 3: agreement_.join(1, forever, now_); break;
        case 4: agreement_.on_disconnect(peer, true); break;
        case 5: agreement_.on_disconnect(peer, false); break;
        case 6: now_ += std::chrono::seconds(4); break;
        case 7:
            deadlock_detector_.publish(
                {{{{.number = 1}, now_, {peer}, "a call", Attention::blocked}}, now_ + 2s, now_});
            break;
        case 8: take(peer, survey_from(input)); break;
        case 9: take(peer, SurveyAnswer{survey_from(input), input.get<uint8_t>(), "{}"}); break;
        case 10: take(peer, input.get<WaitNotice>()); break;
        default: receive(peer, input);
        }
        Poller poller;
        connections_.tick(poller);
        deadlock_detector_.tick();
        poller.wake_by(agreement_.tick(now_));
    }

    void check() const {
        for (int peer = 0; peer < size; ++peer) {
            expect(!hang_detector_.explain_stall({peer}, true).empty() &&
                   !hang_detector_.explain_stall({peer}, false).empty());
        }
        const Survivors& survivors = agreement_.outcome("this rank");
        expect(std::ranges::is_sorted(survivors.ranks) && survivors.ranks.back() < size);
        expect(std::ranges::count(survivors.ranks, uint32_t{self}) == 1);
    }

private:
    // Chance would seldom make one whose origin is a member.
    static Survey survey_from(Reader& input) { return {input.get<uint8_t>() % (size + 1U), input.get<uint64_t>()}; }

    void take(int peer, const Content& content) const {
        expect(info_.job->take(peer, decode(encode({0, 0, content})).content));
    }

    void receive(int peer, Reader& input) {
        const size_t length = input.get<uint8_t>();
        const Bytes bytes = input.rest().first(std::min(length, input.rest().size()));
        input = Reader(input.rest().subspan(bytes.size()));
        const ControlMessage message = decode(bytes);
        expect(std::ranges::equal(encode(message), bytes));
        if (const auto* const setup = std::get_if<LinkSetup>(&message.content)) connections_.on_setup(peer, *setup);
        if (const auto* const query = std::get_if<StatusQuery>(&message.content)) hang_detector_.on_query(peer, *query);
        if (const auto* const report = std::get_if<StatusReport>(&message.content))
            hang_detector_.on_report(peer, *report);
        if (const auto* const probe = std::get_if<Probe>(&message.content)) deadlock_detector_.on_probe(peer, *probe);
        if (const auto* const vote = std::get_if<Vote>(&message.content)) agreement_.on_vote(peer, *vote, now_);
        info_.job->take(peer, message.content);
    }

    const CommInfo& info_;
    FlightRecorder recorder_{0, 0};
    Waker waker_{info_.job->doorbells()};
    ConnectionManager connections_{info_, waker_};
    HangDetector hang_detector_{info_, recorder_};
    DeadlockDetector deadlock_detector_{info_, recorder_, connections_};
    ShrinkAgreement agreement_{self, size, [](int peer, const Vote& /*vote*/) { expect(peer != self && peer < size); }};
    Time now_;
};

// Wherever the network cuts a connection's bytes, they give the same messages, and none is lost or made up.
void receive_in_pieces(Bytes stream, size_t piece) {
    std::array<int, 2> ends{};
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    const Descriptor sender = Descriptor::from([&] { return ends[0]; });
    Connection receiver(Descriptor::from([&] { return ends[1]; }));
    Reader expected(stream);
    for (size_t at = 0; at < stream.size(); at += piece) {
        const Bytes bytes = stream.subspan(at, std::min(piece, stream.size() - at));
        expect(write_some(sender, bytes) == bytes.size());
        while (const auto message = receiver.receive(mib)) expect(std::ranges::equal(*message, expected.get_bytes()));
    }
    const Bytes rest = expected.rest();
    expect(rest.size() < sizeof(uint32_t) || rest.size() < sizeof(uint32_t) + load<uint32_t>(rest));
}

}  // namespace

void fuzz(Bytes input) {
    Reader reader(input);
    const size_t choice = reader.get<uint8_t>();
    if (choice % 4 == 0) return receive_in_pieces(reader.rest(), 1 + choice);

    static const CommInfo info = make_info();
    const Job::Lock lock = info.job->lock();
    Rank rank(info);
    while (!reader.rest().empty()) may_refuse([&] { rank.step(reader); });
    rank.check();
}

}  // namespace comm
