// The two speeds that a GPU must reach. On the stand-in they mean nothing, so there the transfers are small, and only
// their results are checked.
#include <fmt/core.h>

#include <algorithm>

#include "lib/gpu/cuda/context.hpp"
#include "lib/gpu/proxy.hpp"
#include "tests/gpu/support.hpp"

namespace gpu {
namespace {

constexpr double least_share = 0.8;

bool on_hardware() { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standin_calls") == nullptr; }
size_t element_count() { return on_hardware() ? 64 * mebi : mebi / 4; }

// In GB/s, the best of several runs.
double speed_of(size_t bytes, const std::function<void()>& run) {
    double best = 0;
    for (int repeat = 0; repeat < 5; ++repeat) {
        const auto start = comm::Stopwatch::now();
        run();
        best = std::max(best, static_cast<double>(bytes) / comm::to_seconds(comm::Stopwatch::now() - start) / 1e9);
    }
    return best;
}

void report(const std::string& what, double speed, const std::string& yardstick, double limit) {
    fmt::print("{}: {:.1f} GB/s, {:.0f}% of {} ({:.1f} GB/s)\n", what, speed, 100 * speed / limit, yardstick, limit);
    REQUIRE(std::fflush(stdout) == 0);
}

// Both count the bytes read and the bytes written.
TEST_CASE("the reduction kernel keeps up with the GPU's own copy" * doctest::test_suite("speed")) {
    harness::run_processes(job(1), [](harness::Process&) {
        using namespace comm::gpu;
        constexpr int32_t one = 0x3f800000;
        constexpr int32_t two = 0x40000000;
        const Array left(Numbers(element_count(), one));
        const Array right(Numbers(element_count(), one));
        const Array out(Numbers(element_count(), 0));
        const double copy = speed_of(2 * out.bytes(), [&] {
            REQUIRE_CUDA(cuMemcpyDtoDAsync, out.address(), left.address(), out.bytes(), nullptr);
            REQUIRE_CUDA(cuStreamSynchronize, nullptr);
        });

        Proxy proxy(0, 1);
        const std::array<const std::byte*, 2> operands{pointer_to(left.address()), pointer_to(right.address())};
        const auto reduce = [&] {
            const Launch launch{&proxy.workspace(), proxy.next_launch()};
            proxy.work_queue().reduce({pointer_to(out.address()), out.bytes()}, operands, COMM_FLOAT32, COMM_SUM, {});
            proxy.work_queue().release(launch.number);
            enqueue_kernel({&launch, 1}, std::array<void*, 1>{});
            REQUIRE_CUDA(cuStreamSynchronize, nullptr);
        };
        auto& context = const_cast<Context&>(Context::of(0));
        report(fmt::format("float32 sum on the {} multiprocessors of a call", context.blocks),
               speed_of(3 * out.bytes(), reduce), "the copy", copy);
        int multiprocessors = 0;
        REQUIRE_CUDA(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
        context.blocks = static_cast<unsigned>(multiprocessors);
        const double whole = speed_of(3 * out.bytes(), reduce);
        report(fmt::format("float32 sum on all {}", multiprocessors), whole, "the copy", copy);
        CHECK((out.read() == Numbers(out.count, two)));
        if (on_hardware()) CHECK(whole >= least_share * copy);
    });
}

double pcie_speed(const Array& array, bool to_gpu) {
    void* pinned = nullptr;
    REQUIRE_CUDA(cuMemHostAlloc, &pinned, array.bytes(), 0);
    return speed_of(array.bytes(), [&] {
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
        return speed_of(on_gpu.bytes(), [&] {
            REQUIRE_OK(comm_broadcast(buffer, buffer, on_gpu.count, COMM_INT32, root, self.comm, nullptr));
            REQUIRE_OK(comm_barrier(self.comm));
        });
    };
    const double staged = broadcast_speed(self.rank == 0 ? on_gpu.data : on_host.data());
    CHECK(((self.rank == 0 ? on_gpu.read() : on_host) == counting(on_gpu.count, root)));
    const double transport = broadcast_speed(on_host.data());
    if (self.rank != 0) return;
    const double pcie = pcie_speed(on_gpu, root != 0);
    const std::string carrier = comm_get_transport(self.comm, 1);
    report(fmt::format("staged {} the GPU over {}", root == 0 ? "from" : "to", carrier), staged,
           pcie < transport ? "PCIe" : carrier, std::min(pcie, transport));
    if (on_hardware()) CHECK(staged >= least_share * std::min(pcie, transport));
}

TEST_CASE("the staged tier keeps up with the slower of PCIe and its transport" * doctest::test_suite("speed")) {
    for (const char* const transport : {"shm", "tcp"}) {
        harness::run(job(2, {{"COMM_TRANSPORTS", transport}, {"COMM_DEVICE_TIERS", "staged"}}),
                     [](harness::Rank& self) {
                         for (const int root : {0, 1}) time_staging(self, root);
                     });
    }
}

}  // namespace
}  // namespace gpu
