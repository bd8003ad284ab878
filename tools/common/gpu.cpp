#include "tools/common/gpu.hpp"

#include <array>
#include <cstdint>
#include <exception>

#include "tools/common/library.hpp"

namespace comm::tools {
namespace {

// Of cuda.h, which the tools build without. Its handles and device addresses are passed as pointers.
constexpr int not_ready = 600;
constexpr unsigned non_blocking = 1;
constexpr uintptr_t legacy_stream = 1;
constexpr int capture_thread_local = 1;
constexpr int pci_bus = 33;
constexpr int pci_device = 34;
constexpr int pci_domain = 50;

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

int choose_gpu(const Job& job, std::optional<int> wanted) {
    const size_t gpus = gpu_names().size();
    if (wanted) {
        if (static_cast<size_t>(*wanted) < gpus) return *wanted;
        throw std::runtime_error(fmt::format("there is no GPU {}: the driver shows {}", *wanted, gpus));
    }
    const std::string_view host = comm_get_host(job.comm(), job.rank());
    size_t earlier = 0;
    for (int rank = 0; rank < job.rank(); ++rank) {
        if (comm_get_host(job.comm(), rank) == host) ++earlier;
    }
    return static_cast<int>(earlier % gpus);
}

comm_status_t allgather(void* comm, const void* mine, void* all, size_t bytes, double /*timeout*/) {
    return comm_allgather(mine, all, bytes, COMM_UINT8, static_cast<comm_t>(comm), nullptr);
}

}  // namespace

bool has_gpu_driver() {
    try {
        driver();
        return true;
    } catch (const std::runtime_error&) {
        return false;
    }
}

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

Gpu::Gpu(int ordinal, bool default_stream) : ordinal_(ordinal) {
    void* context = nullptr;
    void* stream = nullptr;
    cuda("cuDevicePrimaryCtxRetain", &context, device_of(ordinal));
    cuda("cuCtxSetCurrent", context);
    if (default_stream) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA names this stream by a number
        stream_ = {reinterpret_cast<void*>(legacy_stream), [](void*) {}};
        return;
    }
    cuda("cuStreamCreate", &stream, non_blocking);
    stream_ = {stream, [](void* made) { driver().call("cuStreamDestroy_v2", made); }};
}

std::string Gpu::describe() const {
    const auto attribute = [&](int which) {
        int value = 0;
        cuda("cuDeviceGetAttribute", &value, which, device_of(ordinal_));
        return value;
    };
    return fmt::format("[{:04x}:{:02x}:{:02x}] {}", attribute(pci_domain), attribute(pci_bus), attribute(pci_device),
                       gpu_names().at(static_cast<size_t>(ordinal_)));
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

Gpu::Graph Gpu::capture(const std::function<void()>& queue) const {
    void* made = nullptr;
    cuda("cuStreamBeginCapture_v2", stream(), capture_thread_local);
    std::exception_ptr failure;
    try {
        queue();
    } catch (...) {
        failure = std::current_exception();
    }
    const int ended = driver().call("cuStreamEndCapture", stream(), &made);
    const Graph captured(made, [](void* graph) { driver().call("cuGraphDestroy", graph); });
    if (failure) std::rethrow_exception(failure);
    require_success(ended, "cuStreamEndCapture");
    cuda("cuGraphInstantiateWithFlags", &made, captured.get(), 0ULL);
    return {made, [](void* graph) { driver().call("cuGraphExecDestroy", graph); }};
}

void Gpu::launch(const Graph& graph) const {
    static auto* const replay = driver().find<int(void*, void*)>("cuGraphLaunch");
    require_success(replay(graph.get(), stream()), "cuGraphLaunch");
}

// A communicator's GPU is fixed at init, which is before a rank knows its place on its host.
void run_on_gpus(const Job& job, const std::function<void(const Job&, const Gpu&)>& body, const GpuChoice& choice) {
    const Gpu gpu(choose_gpu(job, choice.ordinal), choice.default_stream);
    const comm_bootstrap_t bootstrap{job.rank(), job.size(), allgather, job.comm()};
    comm_config_t config = COMM_CONFIG_INIT;
    config.device = gpu.ordinal();
    comm_t comm = nullptr;
    check(comm_init_custom(&comm, &bootstrap, &config));
    run_and_destroy(Job(comm, job.meeting()), [&](const Job& on_gpus) { body(on_gpus, gpu); });
}

}  // namespace comm::tools
