#include "tools/common/gpu.hpp"

#include <array>

#include "tools/common/library.hpp"

namespace comm::tools {
namespace {

// Of cuda.h, which the tools build without. Its handles and device addresses are passed as pointers.
constexpr int not_ready = 600;
constexpr unsigned non_blocking = 1;

const Library& driver() {
    static const Library library("libcuda.so.1", "install NVIDIA's driver");
    return library;
}

void require_success(int result, const char* function) {
    if (result == 0) return;
    const char* name = nullptr;
    driver().call("cuGetErrorName", result, &name);
    throw std::runtime_error(fmt::format("{} gave {} ({})", function, name != nullptr ? name : "an error", result));
}

void cuda(const char* function, auto... arguments) { require_success(driver().call(function, arguments...), function); }

int device_of(int ordinal) {
    int device = 0;
    cuda("cuDeviceGet", &device, ordinal);
    return device;
}

int choose_gpu(const Job& job) {
    const std::string_view host = comm_get_host(job.comm(), job.rank());
    size_t earlier = 0;
    for (int rank = 0; rank < job.rank(); ++rank) {
        if (comm_get_host(job.comm(), rank) == host) ++earlier;
    }
    return static_cast<int>(earlier % gpu_names().size());
}

comm_status_t allgather(void* comm, const void* mine, void* all, size_t bytes, double /*timeout*/) {
    return comm_allgather(mine, all, bytes, COMM_UINT8, static_cast<comm_t>(comm), nullptr);
}

}  // namespace

std::vector<std::string> gpu_names() {
    int count = 0;
    cuda("cuInit", 0U);
    cuda("cuDeviceGetCount", &count);
    if (count == 0) throw std::runtime_error("the driver shows no GPU");
    std::vector<std::string> names;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        std::array<char, 256> name{};
        cuda("cuDeviceGetName", name.data(), static_cast<int>(name.size()), device_of(ordinal));
        names.emplace_back(name.data());
    }
    return names;
}

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
    void* context = nullptr;
    void* stream = nullptr;
    cuda("cuDevicePrimaryCtxRetain", &context, device_of(ordinal));
    cuda("cuCtxSetCurrent", context);
    cuda("cuStreamCreate", &stream, non_blocking);
    stream_ = {stream, [](void* made) { driver().call("cuStreamDestroy_v2", made); }};
}

bool Gpu::idle() const {
    static auto* const query = driver().find<int(void*)>("cuStreamQuery");
    const int result = query(stream());
    if (result != not_ready) require_success(result, "cuStreamQuery");
    return result != not_ready;
}

Gpu::Memory Gpu::allocate(size_t bytes) const {
    std::byte* address = nullptr;
    if (const int result = driver().call("cuMemAlloc_v2", &address, bytes); result != 0) {
        throw std::runtime_error(fmt::format("cannot allocate {} bytes on GPU {} (error {})", bytes, ordinal_, result));
    }
    return {address, [](void* made) { driver().call("cuMemFree_v2", made); }};
}

void Gpu::upload(std::byte* to, std::span<const std::byte> from) const {
    if (!from.empty()) cuda("cuMemcpyHtoDAsync_v2", to, from.data(), from.size(), stream());
    cuda("cuStreamSynchronize", stream());
}

void Gpu::download(std::span<std::byte> to, const std::byte* from) const {
    if (!to.empty()) cuda("cuMemcpyDtoHAsync_v2", to.data(), from, to.size(), stream());
    cuda("cuStreamSynchronize", stream());
}

// A communicator's GPU is fixed at init, which is before a rank knows its place on its host.
void run_on_gpus(const Job& job, const std::function<void(const Job&, const Gpu&)>& body) {
    const Gpu gpu(choose_gpu(job));
    const comm_bootstrap_t bootstrap{job.rank(), job.size(), allgather, job.comm()};
    comm_config_t config = COMM_CONFIG_INIT;
    config.device = gpu.ordinal();
    comm_t comm = nullptr;
    check(comm_init_custom(&comm, &bootstrap, &config));
    try {
        body(Job(comm, job.meeting()), gpu);
    } catch (...) {
        comm_abort(comm);
        comm_destroy(comm);
        throw;
    }
    check(comm_destroy(comm));
}

}  // namespace comm::tools
