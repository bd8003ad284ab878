// Ranks whose calls differ.
#include <array>
#include <csignal>

#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("mismatch");

namespace {

constexpr int size = 5;
constexpr int odd_rank = 3;
constexpr size_t large = 1'000'000;

using Call = std::function<comm_status_t(comm_t, const void* in, void* out)>;

// A call, and how a message shows it.
struct Shown {
    Call call;
    std::string text;
};

Shown allreduce(size_t count, comm_dtype_t dtype, comm_op_t op, const std::string& arguments) {
    return {[=](comm_t comm, const void* in, void* out) {
                return comm_allreduce(in, out, count, dtype, op, comm, nullptr);
            },
            "allreduce(" + std::to_string(count) + " x " + arguments + ")"};
}

Shown float_sum(size_t count) { return allreduce(count, COMM_FLOAT32, COMM_SUM, "float32, sum"); }

template <class Function>
Shown rooted(Function function, const std::string& name, int root) {
    return {
        [=](comm_t comm, const void* in, void* out) { return function(in, out, 8, COMM_INT32, root, comm, nullptr); },
        name + "(8 x int32, root " + std::to_string(root) + ")"};
}

const Shown barrier{[](comm_t comm, const void*, void*) { return comm_barrier(comm); }, "barrier"};

// A rank that only sends may get COMM_OK, and then learns at its next barrier.
void check_mismatch(const Shown& usual, const Shown& odd) {
    run_on_each_transport({.size = size}, [&](Process& self) {
        const Comm comm(self);
        REQUIRE_OK(sum(comm));
        self.barrier();
        const std::vector<float> in(large);
        std::vector<float> out(large);
        comm_status_t status = (self.rank == odd_rank ? odd : usual).call(comm, in.data(), out.data());
        if (usual.text.find("root") != std::string::npos && status == COMM_OK) status = comm_barrier(comm);
        if (status == COMM_ERR_ARGUMENT && self.rank == odd_rank) status = await_failure(comm);
        REQUIRE_ERROR(status, COMM_ERR_MISMATCH, "call #2 differs", named(odd_rank), " called " + usual.text,
                      " called " + odd.text);
    });
}

// Each of three ranks sends and expects two numbers, but rank 0 sends `from_0_to_2` to rank 2.
comm_status_t alltoallv(comm_t comm, size_t from_0_to_2) {
    const std::array<size_t, 3> sent{2, 2, comm_get_rank(comm) == 0 ? from_0_to_2 : 2};
    const std::array<size_t, 3> expected{2, 2, 2};
    const std::array<int, 7> in{};
    std::array<int, 6> out{};
    return comm_alltoallv(in.data(), sent.data(), nullptr, out.data(), expected.data(), nullptr, COMM_INT32, comm,
                          nullptr);
}

// Holds up the calling thread for half a second, a moment into its next call. The library's threads go on answering.
void hold_up_soon(const Tally& held) {
    static const Tally* tally = nullptr;
    tally = &held;
    std::signal(SIGUSR1, [](int /*signal*/) {
        tally->add();
        sleep_for(500ms);
    });
    signal_after(SIGUSR1, 100ms);
}

}  // namespace

TEST_CASE("calls that differ in collective, count, type, operation or root are both shown on every rank") {
    const std::vector<std::array<Shown, 2>> pairs{
        {float_sum(1024), barrier},
        {barrier, float_sum(1024)},
        {float_sum(1024), float_sum(1000)},
        {float_sum(0), float_sum(1)},
        {float_sum(8), allreduce(8, COMM_INT32, COMM_SUM, "int32, sum")},
        {float_sum(8), allreduce(8, COMM_FLOAT32, COMM_MAX, "float32, max")},
        {rooted(comm_broadcast, "broadcast", 0), rooted(comm_broadcast, "broadcast", 1)},
        {rooted(comm_broadcast, "broadcast", 0), rooted(comm_broadcast, "broadcast", odd_rank)},
        {rooted(comm_gather, "gather", 0), rooted(comm_gather, "gather", odd_rank)},
        {rooted(comm_gather, "gather", 0), rooted(comm_scatter, "scatter", 0)},
    };
    for (size_t first = 0; first < pairs.size(); first += 5) {
        side_by_side(5, [&](size_t index) { check_mismatch(pairs[first + index][0], pairs[first + index][1]); });
    }
}

TEST_CASE("ranks that chose different algorithms still find their mismatch") {
    run_on_each_transport({.size = size}, [](Process& self) {
        const Comm comm(self);
        REQUIRE_OK(sum(comm, 1));
        const std::string of_small = comm_get_algorithm(comm);
        REQUIRE_OK(sum(comm, large));
        REQUIRE(of_small != comm_get_algorithm(comm));
        self.barrier();
        REQUIRE_ERROR(sum(comm, self.rank < 2 ? 1 : large), COMM_ERR_MISMATCH, "call #3 differs", "allreduce(1 x",
                      "allreduce(1000000 x");
    });
}

TEST_CASE("a call that one rank refused is a mismatch, though that rank makes no other") {
    const Shown refused{allreduce(8, COMM_FLOAT32, COMM_BAND, "").call, "a collective that was refused"};
    check_mismatch(float_sum(8), refused);
}

TEST_CASE("uneven counts that differ for one pair are a mismatch") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        const Comm comm(self);
        const comm_status_t status = alltoallv(comm, 3);
        REQUIRE_ERROR(self.rank != 2 && status == COMM_OK ? comm_barrier(comm) : status, COMM_ERR_MISMATCH, named(0),
                      "sends 12 bytes to " + named(2), "expects 8");
    });
}

TEST_CASE("destroy waits until the receivers of an alltoallv have checked its counts") {
    for (const size_t count : {1U, 2U, 3U}) {
        on_each_transport([&] {
            const Tally held;
            harness::run_processes({.size = 3}, [&](Process& self) {
                Comm comm(self);
                REQUIRE_OK(alltoallv(comm, 2));
                self.barrier();
                // Rank 2 has sent its blocks by then, so the others can finish while it has checked nothing.
                self.rank == 2 ? hold_up_soon(held) : held.await(1);
                comm_status_t status = alltoallv(comm, count);
                if (status == COMM_OK) status = comm.destroy();
                if (count == 2) {
                    REQUIRE_OK(status);
                } else {
                    REQUIRE_ERROR(status, COMM_ERR_MISMATCH, "call #2 differs", named(0), "expects 8");
                }
            });
        });
    }
}

TEST_CASE("ranks that each took themselves for the root learn it in destroy") {
    run_on_each_transport({.size = 2}, [](Process& self) {
        Comm comm(self);
        int value = 0;
        REQUIRE_OK(comm_broadcast(&value, &value, 1, COMM_INT32, self.rank, comm, nullptr));
        self.barrier();
        REQUIRE_ERROR(comm.destroy(), COMM_ERR_MISMATCH, "root 0", "root 1");
    });
}

TEST_SUITE_END();
