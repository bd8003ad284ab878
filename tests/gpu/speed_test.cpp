// The speeds that a GPU must reach. On the stand-in they mean nothing, so there the transfers are small, and only their
// results are checked.
#include <algorithm>
#include <cstdio>
#include <optional>

#include "tests/gpu/threads.hpp"

namespace gpu {
namespace {

using Stopwatch = std::chrono::steady_clock;

size_t element_count() { return on_hardware() ? 64 * mebi : mebi / 16; }

// The best of several runs.
double seconds_of(const std::function<void()>& run) {
    std::chrono::duration<double> best = std::chrono::hours(1);
    for (int repeat = 0; repeat < (on_hardware() ? 7 : 2); ++repeat) {
        const auto start = Stopwatch::now();
        run();
        best = std::min<std::chrono::duration<double>>(best, Stopwatch::now() - start);
    }
    return best.count();
}

double gigabytes_per_second(double bytes, const std::function<void()>& run) { return bytes / seconds_of(run) / 1e9; }

void report(const std::string& what, double figure, const char* unit) {
    std::printf("%s: %.1f %s\n", what.c_str(), figure, unit);
    REQUIRE(std::fflush(stdout) == 0);
}

// The library that GPU_TEST_NCCL names, if it can put two ranks on one GPU.
class Nccl {
public:
    static bool is_usable() {
        int version = 0;
        return library() != nullptr && call("ncclGetVersion", &version) == 0 && version >= 23000;
    }

    explicit Nccl(const ThreadRank& self) {
        static comm_unique_id_t id{};  // which has the size of NCCL's
        if (self.rank == 0) REQUIRE(call("ncclGetUniqueId", &id) == 0);
        self.all.arrive_and_wait();
        REQUIRE(call("ncclCommInitRank", &comm_, self.size, id, self.rank) == 0);
    }
    Nccl(const Nccl&) = delete;
    ~Nccl() { CHECK(call("ncclCommDestroy", comm_) == 0); }

    void sum(const Array& in, const Array& out, CUstream stream) const {
        constexpr int int32 = 2;
        REQUIRE(call("ncclAllReduce", in.data, out.data, in.count, int32, 0, comm_, stream) == 0);
    }

private:
    static void* library() {
        const char* const path = secure_getenv("GPU_TEST_NCCL");
        static void* const opened = path == nullptr ? nullptr : dlopen(path, RTLD_NOW | RTLD_LOCAL);
        return opened;
    }
    template <class... Arguments>
    static int call(const char* name, Arguments... arguments) {
        return reinterpret_cast<int (*)(Arguments...)>(dlsym(library(), name))(arguments...);
    }

    void* comm_ = nullptr;
};

// Of one call among many in a row.
double microseconds_each(const ThreadRank& self, int calls, const std::function<void()>& call) {
    const double seconds = seconds_of([&] {
        self.all.arrive_and_wait();
        for (int made = 0; made < calls; ++made) call();
        REQUIRE_CUDA(cuStreamSynchronize, self.stream);
    });
    return 1e6 * seconds / calls;
}

double microseconds_in_graph(const ThreadRank& self, int calls, const std::function<void()>& call) {
    const Graph graph(self.stream, [&] {
        for (int made = 0; made < calls; ++made) call();
    });
    return microseconds_each(self, 1, [&] { graph.launch(self.stream); }) / calls;
}

void time_allreduce(const ThreadRank& self, const Nccl* nccl, size_t count) {
    const Array in = self.allocate(Numbers(count, 1));
    const Array out = self.allocate(Numbers(count));
    const bool small = count < 1000;
    const int calls = !on_hardware() ? 2 : small ? 1000 : 10;
    const auto ours = [&] {
        REQUIRE_OK(comm_allreduce(in.data, out.data, count, COMM_INT32, COMM_SUM, self.comm, self.stream));
    };
    const auto theirs = [&] { nccl->sum(in, out, self.stream); };
    const double eager = microseconds_each(self, calls, ours);
    const double replayed = microseconds_in_graph(self, calls, ours);
    self.all.arrive_and_wait();
    CHECK((out.read(self.stream) == Numbers(count, 2)));
    const double nccl_eager = nccl != nullptr ? microseconds_each(self, calls, theirs) : 0;
    const double nccl_replayed = nccl != nullptr ? microseconds_in_graph(self, calls, theirs) : 0;
    self.all.arrive_and_wait();
    if (self.rank != 0) return;

    const std::string what = "allreduce of " + std::to_string(in.bytes()) + " bytes on two ranks";
    report(what, eager, "us");
    report(what + ", in a graph", replayed, "us");
    if (nccl != nullptr) report(what + " by NCCL", nccl_eager, "us");
    if (nccl != nullptr) report(what + " by NCCL, in a graph", nccl_replayed, "us");
    if (small && on_hardware()) CHECK(eager < 8);
    if (small && on_hardware() && nccl != nullptr) CHECK(eager <= nccl_eager);
    if (small) return;
    // Both count reads and writes. Each rank pushes half of its bytes twice, reduces half, and copies half out of
    // slots.
    const auto bytes = static_cast<double>(in.bytes());
    const double moved = 2 * (2 + 2 + 3 + 2) * bytes / 2 / eager / 1e3;
    const double copy = gigabytes_per_second(2 * bytes, [&] {
        REQUIRE_CUDA(cuMemcpyDtoDAsync, out.address(), in.address(), in.bytes(), self.stream);
        REQUIRE_CUDA(cuStreamSynchronize, self.stream);
    });
    report(what + " reads and writes", moved, "GB/s");
    report("the GPU's own copy", copy, "GB/s");
    if (on_hardware()) CHECK(moved >= 0.7 * copy);
}

TEST_CASE("a small allreduce is no slower than NCCL's, and a large one near the GPU's own copy" *
          doctest::test_suite("speed")) {
    run_threads(2, [](const ThreadRank& self) {
        std::optional<Nccl> nccl;
        if (Nccl::is_usable()) nccl.emplace(self);
        if (!nccl && self.rank == 0) MESSAGE("NCCL is not timed: GPU_TEST_NCCL names no libnccl.so.2 of 2.30 or later");
        for (const size_t count : {size_t{256}, element_count()}) time_allreduce(self, nccl ? &*nccl : nullptr, count);
    });
}

double pcie_speed(const Array& array, bool to_gpu) {
    void* pinned = nullptr;
    REQUIRE_CUDA(cuMemHostAlloc, &pinned, array.bytes(), 0);
    return gigabytes_per_second(static_cast<double>(array.bytes()), [&] {
        if (to_gpu) REQUIRE_CUDA(cuMemcpyHtoDAsync, array.address(), pinned, array.bytes(), nullptr);
        if (!to_gpu) REQUIRE_CUDA(cuMemcpyDtoHAsync, pinned, array.address(), array.bytes(), nullptr);
        REQUIRE_CUDA(cuStreamSynchronize, nullptr);
    });
}

// Only rank 0 uses its GPU, so that two ranks need not take turns on one.
void time_staging(harness::Rank& self, int root) {
    Numbers on_host = counting(element_count(), self.rank);
    const Array on_gpu(on_host);
    const auto broadcast_speed = [&](void* buffer) {
        return gigabytes_per_second(static_cast<double>(on_gpu.bytes()), [&] {
            REQUIRE_OK(comm_broadcast(buffer, buffer, on_gpu.count, COMM_INT32, root, self.comm, nullptr));
            REQUIRE_OK(comm_barrier(self.comm));
        });
    };
    const double staged = broadcast_speed(self.rank == 0 ? on_gpu.data : on_host.data());
    CHECK(((self.rank == 0 ? on_gpu.read() : on_host) == counting(on_gpu.count, root)));
    const double transport = broadcast_speed(on_host.data());
    if (self.rank != 0) return;
    const double limit = std::min(pcie_speed(on_gpu, root != 0), transport);
    const std::string carrier = comm_get_transport(self.comm, 1);
    report(std::string("staged ") + (root == 0 ? "from" : "to") + " the GPU over " + carrier, staged, "GB/s");
    report("the slower of PCIe and " + carrier, limit, "GB/s");
    if (on_hardware()) CHECK(staged >= 0.8 * limit);
}

TEST_CASE("the staged tier keeps up with the slower of PCIe and its transport" * doctest::test_suite("speed")) {
    for (const char* const transport : {"shm", "tcp"}) {
        harness::run(job(2, {{"COMM_TRANSPORTS", transport}, {"COMM_DEVICE_TIERS", "staged"}}),
                     [](harness::Rank& self) {
                         for (const int root : {0, 1}) time_staging(self, root);
                     });
    }
}

// A rank alone stages its message to itself if the receive is in host memory.
TEST_CASE("the proxy is no later for a call that follows a long computation" * doctest::test_suite("speed")) {
    harness::run(job(1), [](harness::Rank& self) {
        const Array array(Numbers(10, 1));
        CUstream stream = make_stream();
        const auto median_after = [&](std::chrono::milliseconds computation) {
            std::vector<double> times(on_hardware() ? 21 : 3);
            for (double& time : times) {
                Numbers got(array.count);
                Gate gate(stream);
                REQUIRE_OK(comm_group_start());
                REQUIRE_OK(comm_send(array.data, array.count, COMM_INT32, 0, 0, self.comm, stream));
                REQUIRE_OK(comm_recv(got.data(), array.count, COMM_INT32, 0, 0, self.comm, stream));
                REQUIRE_OK(comm_group_end(nullptr));
                std::this_thread::sleep_for(computation);
                const auto start = Stopwatch::now();
                gate.open();
                REQUIRE_CUDA(cuStreamSynchronize, stream);
                time = std::chrono::duration<double, std::micro>(Stopwatch::now() - start).count();
                CHECK((got == Numbers(10, 1)));
            }
            std::ranges::sort(times);
            return times[times.size() / 2];
        };
        const double soon = median_after(std::chrono::milliseconds(1));
        const double late = median_after(std::chrono::milliseconds(100));
        report("a staged call after 1 ms", soon, "us");
        report("a staged call after 100 ms", late, "us");
        if (on_hardware()) CHECK(late < soon + 100);
    });
}

}  // namespace
}  // namespace gpu
