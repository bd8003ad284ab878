// Jobs whose ranks have a GPU, and buffers of int32 on it.
#pragma once

#include <chrono>
#include <future>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/gpu/cuda.hpp"
#include "tests/harness/ranks.hpp"

// Cases in this suite steer the stand-in, or would stall a real GPU's other users.
#define ONLY_ON_STANDIN doctest::test_suite("stand-in")

namespace gpu {

using Numbers = std::vector<int32_t>;

constexpr size_t mebi = 1024 * 1024;

inline harness::Job job(int size, harness::Environment environment = {}) {
    return {.size = size, .environment = std::move(environment), .prepare = [](int rank) { cuda::use_gpu(rank); }};
}

inline Numbers counting(size_t count, int32_t from) {
    Numbers numbers(count);
    std::iota(numbers.begin(), numbers.end(), from);
    return numbers;
}

// It lasts as long as its rank.
struct Array {
    explicit Array(const Numbers& numbers, bool pooled = false) : count(numbers.size()) {
        CUdevice device = 0;
        REQUIRE_CUDA(cuCtxGetDevice, &device);
        if (pooled) REQUIRE_OK(comm_mem_alloc(bytes(), device, &data));
        if (!pooled) data = cuda::allocate(bytes());
        REQUIRE_CUDA(cuMemcpyHtoD, address(), numbers.data(), bytes());
        REQUIRE_CUDA(cuCtxSynchronize);
    }

    [[nodiscard]] size_t bytes() const { return count * sizeof(int32_t); }
    [[nodiscard]] CUdeviceptr address() const { return cuda::address_of(data); }
    [[nodiscard]] Numbers read(CUstream after = nullptr) const {
        Numbers numbers(count);
        REQUIRE_CUDA(cuStreamSynchronize, after);
        REQUIRE_CUDA(cuMemcpyDtoH, numbers.data(), address(), bytes());
        return numbers;
    }
    [[nodiscard]] comm_status_t sum(comm_t comm, CUstream stream) const {
        return comm_allreduce(data, data, count, COMM_INT32, COMM_SUM, comm, stream);
    }

    size_t count;
    void* data = nullptr;
};

using cuda::Graph;
using cuda::make_stream;

// Holds a stream back until it is opened.
class Gate {
public:
    explicit Gate(CUstream stream) {
        const CUhostFn wait = [](void* opened) {
            std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(opened))->wait();
        };
        REQUIRE_CUDA(cuLaunchHostFunc, stream, wait, new std::future(opened_.get_future()));
    }
    void open() { opened_.set_value(); }

private:
    std::promise<void> opened_;
};

inline comm_counters_t counters(comm_t comm, int peer) {
    comm_counters_t counters{};
    counters.size = sizeof counters;
    REQUIRE_OK(comm_get_counters(comm, peer, &counters));
    return counters;
}

// The harness ends a rank for which it never comes true.
template <class Condition>
void await(Condition condition) {
    while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

inline std::string tier(comm_t comm, int peer) { return comm_get_device_tier(comm, peer); }

inline void require_reason(comm_t comm, int peer, const char* words) {
    const std::string reason = comm_get_device_tier_reason(comm, peer);
    REQUIRE_MESSAGE(reason.find(words) != std::string::npos, reason);
}

// Two ranks swap more than their frames hold at once, and sum it in place.
inline void swap_and_sum(const harness::Rank& self, size_t count, bool pooled = false) {
    const int peer = 1 - self.rank;
    const Array own(counting(count, self.rank), pooled);
    const Array got(Numbers(count), pooled);
    REQUIRE_OK(comm_group_start());
    REQUIRE_OK(comm_send(own.data, count, COMM_INT32, peer, 0, self.comm, nullptr));
    REQUIRE_OK(comm_recv(got.data, count, COMM_INT32, peer, 0, self.comm, nullptr));
    REQUIRE_OK(comm_group_end(nullptr));
    REQUIRE_OK(own.sum(self.comm, nullptr));
    REQUIRE((got.read() == counting(count, peer)));
    Numbers sums = counting(count, 0);
    for (int32_t& sum : sums) sum = 2 * sum + 1;
    REQUIRE((own.read() == sums));
}

inline bool on_hardware() { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standin_calls") == nullptr; }

inline void standin_fail(const char* function) {
    reinterpret_cast<void (*)(const char*)>(cuda::find(__func__))(function);
}
inline void standin_allow_commands(long commands) { reinterpret_cast<void (*)(long)>(cuda::find(__func__))(commands); }
inline void standin_allow_ticks(long ticks) { reinterpret_cast<void (*)(long)>(cuda::find(__func__))(ticks); }
inline long standin_calls(const char* function) {
    return reinterpret_cast<long (*)(const char*)>(cuda::find(__func__))(function);
}

}  // namespace gpu
