// The types and numbers of NCCL 2.32's binary interface, so that building needs neither NCCL nor CUDA.
// The tests are compiled against NVIDIA's own header.
#pragma once

#include <comm/comm.h>

#include <climits>
#include <cstddef>
#include <cstdint>

// Defines an exported function, and the alias through which NCCL lets a profiler reach it.
#define NCCL_FUNCTION(type, name, ...)                                           \
    extern "C" COMM_API type name(__VA_ARGS__);                                  \
    extern "C" COMM_API type p##name(__VA_ARGS__) __attribute__((alias(#name))); \
    type name(__VA_ARGS__)

namespace comm::nccl {

constexpr int version = 23207;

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
    timeout,
};

// The start of each structure that a caller initialises. One of an older version has only `size` bytes.
struct Versioned {
    static constexpr unsigned initialised = 0xcafebeef;

    size_t size;
    unsigned magic;
    unsigned version;
};

// The start of ncclConfig_t. The rest tunes NCCL's own kernels.
struct Config {
    static constexpr int undefined = INT_MIN;

    Versioned head;
    int blocking;
    int cga_cluster_size;
    int min_ctas;
    int max_ctas;
    const char* net_name;
    int split_share;
    int traffic_class;
    const char* comm_name;
};

// ncclCollConfig_t
struct CallConfig {
    Versioned head;
    const void* extensions;
    int min_ctas;
    int max_ctas;
    int nvls_ctas;
    int cga_cluster_size;
    const char* algorithms;
    int force_algorithms;
    int cta_policy;
    uint64_t profiler_tag;
    const void* launch_completion_event;
};

// The start of ncclEncryptionConfig_t.
struct EncryptionConfig {
    Versioned head;
    int mode;  // 0 for none
};

// The start of ncclCommProperties_t. In the rest, zeros say that nothing more is supported.
struct Properties {
    Versioned head;
    int rank;
    int size;
    int cuda_device;
    int nvml_device;
    bool has_device_api;
    bool has_multimem;
    int gin_type;
    int lsa_teams;
};

}  // namespace comm::nccl
