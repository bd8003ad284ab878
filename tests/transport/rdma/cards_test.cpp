// What the library asks of a card, and how it takes the answers that real cards give.
#include <algorithm>
#include <atomic>
#include <vector>

#include "tests/transport/rdma/jobs.hpp"
#include "tests/transport/rdma/shim.hpp"

using namespace rdma_jobs;

TEST_SUITE_BEGIN("cards");

namespace {

harness::Job job_with(const char* setting, const char* value) {
    harness::Job two = job(2);
    two.environment[setting] = value;
    return two;
}

TEST_CASE("with COMM_IB_REGISTER=1 a large malloc allreduce copies nothing, and leaves nothing pinned") {
    harness::run(job_with("COMM_IB_REGISTER", "1"), [](Rank& self) {
        // So that the library's own memory is pinned already.
        const std::span<int> pooled = from_pool(4 * mib);
        check_sum(self, pooled, pooled);
        const size_t pinned = pinned_bytes();
        const uint64_t sent = total(self, &comm_counters_t::bytes_sent);

        std::vector<int> input(4 * mib / sizeof(int));
        std::vector<int> output(input.size());
        check_sum(self, input, output);
        check_sum(self, output, output);
        CHECK(total(self, &comm_counters_t::bytes_sent) - sent >= 8 * mib);
        CHECK(total(self, &comm_counters_t::bytes_copied) == 0);
        for (const std::span<int> buffer : {std::span(input), std::span(output)}) {
            CHECK(shim::registrations_of(std::as_bytes(buffer)).ever > 0);
            CHECK(shim::registrations_of(std::as_bytes(buffer)).now == 0);
        }
        CHECK(pinned_bytes() == pinned);
    });
}

TEST_CASE("with COMM_IB_REGISTER=0 a malloc buffer is copied, and never registered") {
    harness::run(job_with("COMM_IB_REGISTER", "0"), [](Rank& self) {
        std::vector<int> data(2 * mib / sizeof(int));
        const size_t at_this_address_before = shim::registrations_of(std::as_bytes(std::span(data))).ever;
        check_sum(self, data, data);
        CHECK(total(self, &comm_counters_t::bytes_copied) >= 2 * mib);
        CHECK(shim::registrations_of(std::as_bytes(std::span(data))).ever == at_this_address_before);
    });
}

TEST_CASE("each of a rail's several queue pairs carries a share of a large call") {
    harness::run(job_with("COMM_IB_QPS_PER_RAIL", "3"), [](Rank& self) {
        constexpr size_t wanted = 2 * 3;
        const std::span<int> data = from_pool(6 * mib);
        check_sum(self, data, data);
        const auto has_a_share = [&](const shim::QueuePair& pair) {
            return pair.bytes_posted >= data.size_bytes() / wanted / 4;
        };
        CHECK(std::ranges::count_if(shim::queue_pairs(), has_a_share) == wanted);
        self.barrier();
    });
}

TEST_CASE("a card that allows 96 or 101 inline bytes is asked for all of them") {
    harness::Job two = job(2);
    const auto limit_of = [](int rank) { return rank == 0 ? 96U : 101U; };
    two.prepare = [&](int rank) { shim::limit_inline_bytes(limit_of(rank)); };
    harness::run(two, [&](Rank& self) {
        for (size_t bytes = 4; bytes <= 128; bytes += 4) check_sum(self, bytes);
        // The busiest one carried those messages.
        const std::vector<shim::QueuePair> pairs = shim::queue_pairs();
        REQUIRE(!pairs.empty());
        const auto busiest = std::ranges::max(pairs, {}, &shim::QueuePair::requests_posted);
        CHECK(busiest.inline_bytes == limit_of(self.rank));
        self.barrier();
    });
}

TEST_CASE("one ETIMEDOUT from ibv_modify_qp does not cost a pair its RDMA link") {
    std::atomic<int> tries = 0;
    harness::Job two = job(2, "rdma,tcp");
    two.environment["COMM_IB_HCA"] = "=rxe0";
    two.prepare = [&](int /*rank*/) { shim::before_routing([&] { return tries++ == 0 ? ETIMEDOUT : 0; }); };
    run_logged(two, [&](Rank& self, const guest::Log& log) {
        check_sum(self, 8);
        CHECK(tries >= 2);
        CHECK(transport_to(self, 1 - self.rank) == "rdma");
        CHECK(log.lines_with("tcp").empty());
    });
}

TEST_CASE("an abort does not wait for ibv_modify_qp") {
    std::atomic<bool> entered = false;
    std::atomic<bool> released = false;
    std::atomic<bool> left = false;
    harness::run(job(2), [&](Rank& self) {
        shim::before_routing([&] {
            entered = true;
            for (int wait = 0; wait < 3000 && !released; ++wait) std::this_thread::sleep_for(10ms);
            left = true;
            return 0;
        });
        self.barrier();
        shim::break_every_queue_pair();  // or the barrier could use a connection that init has made
        self.barrier();
        {
            const std::jthread aborter([&] {
                if (self.rank != 0) return;
                await("ibv_modify_qp", [&] { return entered.load(); });
                comm_abort(self.comm);
            });
            REQUIRE_ERROR(comm_barrier(self.comm), COMM_ERR_ABORTED, "rank 0", "aborted");
        }
        self.barrier();
        CHECK(!left);
        released = true;
    });
}

}  // namespace

TEST_SUITE_END();
