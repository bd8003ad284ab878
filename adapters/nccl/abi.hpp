// The types and numbers of NCCL 2.28's binary interface, so that building needs neither NCCL nor CUDA.
// The tests are compiled against NVIDIA's own header.
#pragma once

#include <comm/comm.h>

#include <cstddef>
#include <cstdint>

// Defines an exported function, and the alias through which NCCL lets a profiler reach it.
#define NCCL_FUNCTION(type, name, ...)                                           \
    extern "C" COMM_API type name(__VA_ARGS__);                                  \
    extern "C" COMM_API type p##name(__VA_ARGS__) __attribute__((alias(#name))); \
    type name(__VA_ARGS__)

namespace comm::nccl {

constexpr int version = 22809;

// NOLINTNEXTLINE(performance-enum-size): a C enumeration
enum class Result : int {
    success,
    cuda_error,
    system_error,
    internal_error,
    invalid_argument,
    invalid_usage,
    remote_error,
    in_progress,
};

// The start of ncclConfig_t, of which older versions have only `size` bytes. The rest tunes NCCL's own kernels.
struct Config {
    static constexpr unsigned initialised = 0xcafebeef;

    size_t size;
    unsigned magic;
    unsigned version;
    int blocking;
    int cga_cluster_size;
    int min_ctas;
    int max_ctas;
    const char* net_name;
    int split_share;
    int traffic_class;
    const char* comm_name;
};

}  // namespace comm::nccl
