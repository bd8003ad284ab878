// Communicators share a job's connections, and stay independent. Needs two cards of tests/softroce/fabric in slow
// motion.
#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

#include "tests/transport/rdma/jobs.hpp"
#include "tests/transport/rdma/switch.hpp"

using namespace rdma_jobs;
using guest::Switch;

TEST_SUITE_BEGIN("sharing");

namespace {

// Small messages and broadcasts from rank 0 to rank 1, and then a large one of each, on a communicator of their own.
class Flood {
public:
    explicit Flood(comm_t parent) : comm_(copy_of(parent)) {
        check_message(comm_);
        check_sum(comm_, 8);
        if (sends()) std::iota(data_.begin(), data_.end(), 0);
    }

    void start() {
        REQUIRE_OK(comm_group_start());
        int* next = data_.data();
        for (size_t call = 0; call <= small_calls; ++call) {
            const size_t count = call < small_calls ? small : large;
            REQUIRE_OK(sends() ? comm_send(next, count, COMM_INT32, 1, 0, comm_, nullptr)
                               : comm_recv(next, count, COMM_INT32, 0, 0, comm_, nullptr));
            next += count;
            REQUIRE_OK(comm_broadcast(next, next, count, COMM_INT32, 0, comm_, nullptr));
            next += count;
        }
        REQUIRE_OK(comm_group_end(&request_));
    }

    void finish() {
        REQUIRE_OK(comm_wait(request_));
        comm_request_free(request_);
        std::vector<int> expected(data_.size());
        std::iota(expected.begin(), expected.end(), 0);
        CHECK((data_ == expected));
        REQUIRE_OK(comm_destroy(comm_));
    }

private:
    static constexpr size_t small_calls = 100;
    static constexpr size_t small = kib / sizeof(int);
    static constexpr size_t large = 256 * kib / sizeof(int);

    [[nodiscard]] bool sends() const { return comm_get_rank(comm_) == 0; }

    comm_t comm_;
    std::vector<int> data_ = std::vector<int>(2 * (small_calls * small + large));
    comm_request_t request_ = nullptr;
};

// But for the empty writes by which ranks that wait check their queue pairs.
void await_silence(int card) {
    await("the card to fall silent", [&] {
        const size_t before = Switch::bytes_sent(card);
        std::this_thread::sleep_for(500ms);
        return Switch::bytes_sent(card) - before < 4 * kib;
    });
}

TEST_CASE_FIXTURE(Switch, "communicators with much unread data hold up no other, and lose none of it") {
    run_logged(job_on_switch(2, 1, "rdma"), [](Rank& self, const guest::Log& log) {
        constexpr size_t communicators = 12;
        std::vector<Flood> floods;
        floods.reserve(communicators);
        while (floods.size() < communicators) floods.emplace_back(self.comm);
        if (self.rank == 0) {
            std::ranges::for_each(floods, &Flood::start);
            await_silence(0);
        }
        self.barrier();

        check_sum(self, 8);
        check_sum(self, mib);
        const std::span<int> pooled = from_pool(mib);
        check_sum(self, pooled, pooled);
        check_message(self.comm);

        if (self.rank == 1) std::ranges::for_each(floods, &Flood::start);
        std::ranges::for_each(floods, &Flood::finish);
        CHECK(log.lines_with("going on over").empty());
    });
}

TEST_CASE_FIXTURE(Switch, "an abort revokes the call's grants, and another communicator's call still ends right") {
    int aborter = 0;
    SUBCASE("the sender aborts") { aborter = 0; }
    SUBCASE("the receiver aborts") { aborter = 1; }
    run_logged(job_on_switch(2, 1, "rdma,tcp"), [&](Rank& self, const guest::Log& log) {
        comm_t doomed = copy_of(self.comm);
        check_sum(doomed, 8);
        const std::span<int> granted = from_pool(16 * mib);
        std::ranges::fill(granted, self.rank == 0 ? 7 : 0);
        const std::span<int> spared = from_pool(4 * mib);
        fill_for_sum(self.comm, spared);
        self.barrier();

        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(sum(self.comm, spared, spared));
        REQUIRE_OK(comm_group_end(&request));
        const std::jthread saboteur([&] {
            // Both calls are under way once the broadcast's first bytes have landed.
            if (self.rank == 1) await("the broadcast", [&] { return std::atomic_ref(granted[32 * kib]).load() != 0; });
            self.barrier();
            if (self.rank == aborter) comm_abort(doomed);
        });
        REQUIRE_ERROR(comm_broadcast(granted.data(), granted.data(), granted.size(), COMM_INT32, 0, doomed, nullptr),
                      COMM_ERR_ABORTED, "aborted");
        check_left_alone(granted, [&] {
            REQUIRE_OK(comm_wait(request));
            check_summed(self.comm, spared);
            check_sum(self, mib);
        });
        comm_request_free(request);
        comm_destroy(doomed);
        CHECK(transport_to(self, 1 - self.rank) == "rdma");
        CHECK(log.lines_with("going on over").empty());
    });
}

}  // namespace

TEST_SUITE_END();
