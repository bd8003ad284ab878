// The caller's functions, in reductions and in waits, and the calls that came with them. tests/conformance has results.
#include <array>
#include <functional>
#include <utility>

#include "tests/api/helpers.hpp"

namespace functions {
namespace {

using harness::Rank;

// Writes the decimal digits of two numbers side by side.
int concatenate(void* /*context*/, const void* in, void* inout, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        int64_t& right = static_cast<int64_t*>(inout)[i];
        right = std::stoll(std::to_string(static_cast<const int64_t*>(in)[i]) + std::to_string(right));
    }
    return 0;
}

constexpr comm_reduction_t concatenation{sizeof(int64_t), concatenate, nullptr, 0};

// Some rank finds fault with the call, at its destroy at the latest.
void require_mismatch(const std::function<comm_status_t(Rank&)>& call, std::string_view words) {
    run_on_shm_and_tcp({.size = 3}, [&](Rank& self) {
        comm_status_t status = call(self);
        if (status == COMM_OK) status = comm_destroy(std::exchange(self.comm, nullptr));
        REQUIRE_ERROR(status, COMM_ERR_MISMATCH, words);
    });
}

TEST_CASE("bad reductions and blocks are refused") {
    harness::run({.size = 1}, [](Rank& self) {
        std::array<int64_t, 4> values{};
        void* const data = values.data();
        const size_t two = 2;
        const auto refused = [](comm_status_t status, std::string_view words) {
            REQUIRE_ERROR(status, COMM_ERR_ARGUMENT, words);
        };
        const auto with = [&](comm_reduction_t how, size_t count) {
            return comm_allreduce_custom(data, data, count, &how, self.comm, nullptr);
        };
        refused(comm_scan_custom(data, data, 1, nullptr, self.comm, nullptr), "reduction is NULL");
        refused(with({8, nullptr, nullptr, 0}, 1), "combine is NULL");
        refused(with({0, concatenate, nullptr, 0}, 1), "element_bytes is 0");
        refused(with({SIZE_MAX, concatenate, nullptr, 0}, 0), "element_bytes is");
        refused(with({COMM_MAX_BYTES, concatenate, nullptr, 0}, 2), "past the limit");
        refused(comm_exscan(data, data, 1, COMM_INT64, COMM_AVG, self.comm, nullptr), "avg is not defined on a scan");
        refused(comm_scan(data, data, 1, COMM_FLOAT32, COMM_LAND, self.comm, nullptr), "land is not defined on");
        refused(comm_scan(data, data, 1, COMM_INT64, COMM_MINLOC, self.comm, nullptr), "minloc is not defined on");
        refused(comm_allreduce_weighted(data, data, 1, COMM_COMPLEX128, data, self.comm, nullptr), "complex128");
        refused(comm_gatherv(data, 1, &values[2], &two, nullptr, COMM_INT64, 0, self.comm, nullptr), "root itself");
        refused(comm_gatherv(data, 2, &values[1], &two, nullptr, COMM_INT64, 0, self.comm, nullptr), "overlap");
        refused(comm_scatterv(data, &two, nullptr, &values[2], 1, COMM_INT64, 0, self.comm, nullptr), "root itself");
        refused(comm_scatterv(data, nullptr, nullptr, data, 1, COMM_INT64, 0, self.comm, nullptr),
                "sendcounts is NULL");
        require_usable(self.comm);
    });
}

TEST_CASE("counts, kinds of scan and reductions that differ are mismatches, which every rank hears of") {
    std::array<int64_t, 3> in{1, 1, 1};
    std::array<int64_t, 3> out{};
    constexpr std::array<size_t, 3> ones{1, 1, 1};
    require_mismatch(
        [&](Rank& self) {
            return comm_gatherv(in.data(), self.rank == 2 ? 2 : 1, out.data(), ones.data(), nullptr, COMM_INT64, 0,
                                self.comm, nullptr);
        },
        "in gatherv(int64, root 0), rank 2");
    require_mismatch(
        [&](Rank& self) {
            return comm_scatterv(in.data(), ones.data(), nullptr, out.data(), self.rank == 2 ? 0 : 1, COMM_INT64, 1,
                                 self.comm, nullptr);
        },
        "in scatterv(int64, root 1), rank 1");
    require_mismatch(
        [&](Rank& self) {
            return (self.rank == 2 ? comm_exscan : comm_scan)(in.data(), out.data(), 1, COMM_INT64, COMM_SUM, self.comm,
                                                              nullptr);
        },
        "exscan(1 x int64, sum)");
    require_mismatch(
        [&](Rank& self) {
            const comm_reduction_t how{self.rank == 2 ? 24U : 8U, concatenate, nullptr, 0};
            return comm_allreduce_custom(in.data(), out.data(), 24 / how.element_bytes, &how, self.comm, nullptr);
        },
        "allreduce(1 x 24 bytes, a non-commutative function)");
}

TEST_CASE("a function that fails breaks the communicator, and names its rank") {
    run_on_shm_and_tcp({.size = 2}, [](Rank& self) {
        const comm_reduction_t how{1, [](void*, const void*, void*, size_t) { return 7; }, nullptr, 1};
        char value = 0;
        const comm_status_t status = comm_reduce_custom(&value, &value, 1, &how, 1, self.comm, nullptr);
        REQUIRE_ERROR(status == COMM_OK ? comm_barrier(self.comm) : status, COMM_ERR_ABORTED, "returned 7 on rank 1");
    });
}

// Adds, after it has run the action that is its context.
int act_and_add(void* context, const void* in, void* inout, size_t /*count*/) {
    (*static_cast<std::function<void()>*>(context))();
    *static_cast<int32_t*>(inout) += *static_cast<const int32_t*>(in);
    return 0;
}

// Of the ranks of `comm`, on the caller's thread or else on the progress thread.
int32_t count_while(comm_t comm, bool blocking, std::function<void()> action) {
    const comm_reduction_t how{sizeof(int32_t), act_and_add, &action, 1};
    int32_t count = 1;
    comm_request_t request = nullptr;
    if (!blocking) REQUIRE_OK(comm_group_start());
    REQUIRE_OK(comm_allreduce_custom(&count, &count, 1, &how, comm, nullptr));
    if (blocking) return count;
    REQUIRE_OK(comm_group_end(&request));
    finish(request);
    return count;
}

void check_refused(comm_status_t status) {
    CHECK(status == COMM_ERR_ARGUMENT);
    CHECK(std::string_view(comm_last_error()).find("no call on its communicator") != std::string_view::npos);
}

TEST_CASE("a function's calls and waits on its own communicator are refused, and leave it usable") {
    run_on_shm_and_tcp({.size = 2}, [](Rank& self) {
        comm_t comm = self.comm;
        int32_t message = 0;
        comm_persistent_t recorded = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_barrier(comm));
        REQUIRE_OK(comm_group_end_persistent(&recorded));
        int runs = 0;
        const auto call_own = [&] {
            comm_request_t request = nullptr;
            comm_t made = nullptr;
            check_refused(comm_barrier(comm));
            check_refused(comm_send(&message, 1, COMM_INT32, self.rank, 0, comm, nullptr));
            check_refused(comm_start(recorded, nullptr));
            check_refused(comm_start(recorded, &request));
            CHECK(comm_group_start() == COMM_OK);
            CHECK(comm_barrier(comm) == COMM_OK);
            check_refused(comm_group_end(&request));
            check_refused(comm_split(comm, 0, 0, &made, nullptr));
            check_refused(comm_shrink(comm, &made, nullptr));
            check_refused(comm_flush(comm));
            check_refused(comm_destroy(comm));
            ++runs;
        };
        for (const bool blocking : {true, false}) CHECK(count_while(comm, blocking, call_own) == 2);
        CHECK(runs == 2);
        REQUIRE_OK(comm_persistent_free(recorded));

        comm_request_t receive = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_recv(&message, 1, COMM_INT32, self.rank, 0, comm, nullptr));
        REQUIRE_OK(comm_group_end(&receive));
        CHECK(count_while(comm, true, [&] { check_refused(comm_wait(receive)); }) == 2);
        REQUIRE_OK(comm_send(&runs, 1, COMM_INT32, self.rank, 0, comm, nullptr));
        finish(receive);
        CHECK(message == 2);
        require_usable(comm);
    });
}

TEST_CASE("a function may use another communicator, whose own function may use neither") {
    harness::run({.size = 2}, [](Rank& self) {
        comm_t other = nullptr;
        REQUIRE_OK(comm_split(self.comm, 0, 0, &other, nullptr));
        const auto use_other = [&] {
            int32_t one = 1;
            finish(start_sum(&one, 1, other));
            CHECK(one == 2);
            REQUIRE_OK(comm_flush(other));  // so that this thread drives the next call
            CHECK(count_while(other, true, [&] { check_refused(comm_barrier(self.comm)); }) == 2);
        };
        CHECK(count_while(self.comm, true, use_other) == 2);
        REQUIRE_OK(comm_destroy(other));
    });
}

TEST_CASE("recorded scans, uneven gathers and reductions keep copies of their arguments") {
    harness::run({.size = 3}, [](Rank& self) {
        int64_t digit = 0;
        int64_t prefix = 0;
        std::array<int64_t, 3> all{};
        std::array<size_t, 3> counts{1, 1, 1};
        comm_reduction_t how = concatenation;
        comm_persistent_t recorded = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_scan_custom(&digit, &prefix, 1, &how, self.comm, nullptr));
        REQUIRE_OK(comm_gatherv(&prefix, 1, all.data(), counts.data(), nullptr, COMM_INT64, 1, self.comm, nullptr));
        REQUIRE_OK(comm_group_end_persistent(&recorded));
        how = {};
        counts = {};
        for (const int64_t first : {1, 4}) {
            digit = first + self.rank;
            REQUIRE_OK(comm_start(recorded, nullptr));
            if (self.rank == 1) CHECK(all == std::array{first, 11 * first + 1, 111 * first + 12});
        }
        REQUIRE_OK(comm_persistent_free(recorded));
    });
}

// Rank 1 makes each call only once rank 0's hook has run in it for long, as if it waited for MPI's progress there.
TEST_CASE(
    "the wait hook runs on the caller's thread in every kind of blocking call, and not in one that need not wait") {
    harness::run({.size = 2}, [](Rank& self) {
        struct Hook {
            Rank& self;
            std::thread::id caller = std::this_thread::get_id();
            std::chrono::steady_clock::time_point due{};
            bool met = true;
            int runs = 0;
        } hook{self};
        const auto run = [](void* context) {
            Hook& state = *static_cast<Hook*>(context);
            CHECK(std::this_thread::get_id() == state.caller);
            ++state.runs;
            if (std::chrono::steady_clock::now() >= state.due && !std::exchange(state.met, true)) state.self.barrier();
        };
        if (self.rank == 0) REQUIRE_OK(comm_set_wait_hook(self.comm, run, &hook));
        const auto held_back = [&](const std::function<void()>& call) {
            hook.due = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
            hook.met = false;
            if (self.rank == 1) self.barrier();
            call();
        };
        int32_t value = 1;
        const auto broadcast = [&] {
            REQUIRE_OK(comm_broadcast(&value, &value, 1, COMM_INT32, 0, self.comm, nullptr));
        };
        broadcast();
        CHECK(hook.runs == 0);

        held_back([&] { require_usable(self.comm); });
        for (const bool in_group : {false, true}) {
            held_back([&] {
                comm_request_t earlier = start_sum(&value, 1, self.comm);
                if (in_group) REQUIRE_OK(comm_group_start());
                REQUIRE_OK(comm_barrier(self.comm));
                if (in_group) REQUIRE_OK(comm_group_end(nullptr));
                finish(earlier);
            });
        }
        comm_t part = nullptr;
        held_back([&] { REQUIRE_OK(comm_split(self.comm, COMM_NO_COLOR, 0, &part, nullptr)); });
        held_back([&] {
            broadcast();
            REQUIRE_OK(comm_destroy(std::exchange(self.comm, nullptr)));
        });
    });
}

}  // namespace
}  // namespace functions
