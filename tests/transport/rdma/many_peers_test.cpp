// One rank's real transport in a job of 16,384, on eight made-up cards. Both ends of a connection do the same, so each
// peer is an echo of this rank.
#include <doctest/doctest.h>

#include <filesystem>
#include <thread>

#include "lib/base/parse.hpp"
#include "lib/transport/rdma/rdma.hpp"
#include "tests/transport/rdma/mirror_cards.hpp"

namespace comm {
namespace {

constexpr int peers = 16'383;

class EchoedRank {
public:
    // To the peers `step`, 2 x `step` and so on. A busy rank may not look at its handshakes until all are connected.
    std::vector<std::unique_ptr<Link>> link_to_every(int step) {
        std::vector<std::unique_ptr<Handshake>> handshakes;
        for (int peer = step; peer <= peers; peer += step) {
            handshakes.push_back(transport_->prepare({.member = peer, .leads = true, .key = ++keys_}));
            handshakes.back()->connect(handshakes.back()->address());
        }
        std::vector<std::unique_ptr<Link>> links;
        for (const std::unique_ptr<Handshake>& handshake : handshakes) {
            std::unique_ptr<Link>& link = links.emplace_back();
            const Time deadline = Clock::now() + 2min;
            while (!(link = handshake->prove())) {
                if (Clock::now() > deadline) FAIL("a link was not made");
                echo_until_quiet();
            }
        }
        return links;
    }

private:
    void echo_until_quiet() {
        for (bool quiet = false; !quiet;) {
            std::this_thread::sleep_for(100ms);
            const auto messages = transport_->take_messages();
            for (const auto& [member, message] : messages) transport_->on_message(member, message);
            quiet = messages.empty();
        }
    }

    Settings settings_ = [] {
        Settings all_cards;
        all_cards.ib_hca = parse_name_list("mirror", true);
        return all_cards;
    }();
    Log log_{LogLevel::warn, 0};
    std::unique_ptr<Transport> transport_ = open_rdma({settings_, log_});
    uint64_t keys_ = 0;
};

// Sends each link a block of its own, all at once, and checks that it comes back.
void check_alltoall(const std::vector<std::unique_ptr<Link>>& links, size_t bytes) {
    struct Transfer {
        Message block;
        Message echo;
        size_t sent = 0;
        size_t received = 0;
    };
    std::vector<Transfer> transfers;
    for (size_t index = 0; index < links.size(); ++index) {
        Transfer& transfer = transfers.emplace_back(Transfer{Message(bytes), Message(bytes)});
        for (size_t at = 0; at < bytes; ++at)
            transfer.block[at] = static_cast<std::byte>((index >> at % 2 * 8) + at % 251);
    }
    const Time deadline = Clock::now() + 2min;
    for (size_t done = 0; done < links.size();) {
        if (Clock::now() > deadline) FAIL("only ", done, " of ", links.size(), " blocks came back");
        for (size_t index = 0; index < links.size(); ++index) {
            Transfer& one = transfers[index];
            if (one.sent < bytes) one.sent += links[index]->stream().send({}, Bytes(one.block).subspan(one.sent));
        }
        for (size_t index = 0; index < links.size(); ++index) {
            Transfer& one = transfers[index];
            if (one.received == bytes) continue;
            one.received += links[index]->stream().receive(MutableBytes(one.echo).subspan(one.received));
            done += one.received == bytes ? 1U : 0U;
        }
    }
    CHECK(std::ranges::all_of(transfers, [](const Transfer& one) { return one.echo == one.block; }));
}

ptrdiff_t open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

TEST_CASE("what eight cards' peers share pins at most 16 MiB") {
    EchoedRank rank;
    const auto one = rank.link_to_every(peers);
    check_alltoall(one, mib);
    CHECK(mirror_cards::usage().pinned_bytes <= 16 * mib + 16 * kib * mirror_cards::count);
}

TEST_CASE("16,383 peers pin at most 16 KiB a rail each, and 100 communicators add no queue pair or descriptor") {
    constexpr size_t rails = peers * mirror_cards::count;
    constexpr size_t most_pinned = 16 * mib + 16 * kib * rails;
    const ptrdiff_t descriptors_without = open_descriptors();
    {
        EchoedRank rank;
        const auto world = rank.link_to_every(1);
        check_alltoall(world, kib);
        const mirror_cards::Usage first = mirror_cards::usage();
        const ptrdiff_t descriptors = open_descriptors();
        CHECK(first.queue_pairs >= rails);
        CHECK(first.pinned_bytes <= most_pinned);
        CHECK(descriptors - descriptors_without <= 3 * mirror_cards::count);

        std::vector<std::vector<std::unique_ptr<Link>>> others;
        for (int other = 0; other < 100; ++other) {
            // Every tenth has more large blocks at once than there are frames.
            const bool large = other % 10 == 0;
            check_alltoall(others.emplace_back(rank.link_to_every(64 + other)), large ? 80 * kib : 8);
        }
        CHECK(mirror_cards::usage().queue_pairs_ever_made == first.queue_pairs_ever_made);
        CHECK(mirror_cards::usage().pinned_bytes == first.pinned_bytes);
        CHECK(open_descriptors() == descriptors);
    }
    CHECK(mirror_cards::usage().overruns == 0);
    CHECK(mirror_cards::usage().pinned_bytes == 0);
    CHECK(open_descriptors() == descriptors_without);
}

}  // namespace
}  // namespace comm
