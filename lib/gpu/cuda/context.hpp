#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "lib/base/pci.hpp"
#include "lib/gpu/cuda/driver.hpp"

namespace comm::gpu {

// A GPU's primary context, which the CUDA runtime uses too, with the kernel loaded. It lasts as long as the process.
struct Context {
    // Throws if there is no such GPU, or if it cannot run the kernel. After a reset it returns another.
    static const Context& of(int ordinal);

    // cudaDeviceReset keeps the handle, but destroys all that was made with it, which must not be touched again.
    [[nodiscard]] bool was_reset() const;

    int ordinal = 0;
    CUdevice device = 0;
    CUcontext handle = nullptr;
    unsigned long long id = 0;
    CUfunction kernel = nullptr;
    unsigned multiprocessors = 0;
    unsigned threads = 0;
    bool exports_dmabuf = false;
    PciAddress pci_address{};
};

// The process's objects of one type that are no longer in use. Any thread may put one here, since that calls no CUDA;
// a caller's thread takes them later. The list is never destroyed, as threads may outlive static destructors.
template <class Object>
class Unused {
public:
    // Without memory the object is leaked, since this thread may not destroy it.
    static void put(Object object) noexcept {
        const std::scoped_lock lock(mutex_);
        if (if_memory_allows([&] { objects().push_back(std::move(object)); })) return;
        alignas(Object) std::array<std::byte, sizeof(Object)> forgotten{};
        new (forgotten.data()) Object(std::move(object));  // NOLINT(bugprone-use-after-move): the push had no effect
    }
    static std::vector<Object> take_all() {
        const std::scoped_lock lock(mutex_);
        return std::exchange(objects(), {});
    }

private:
    static std::vector<Object>& objects() {
        static auto& all = *new std::vector<Object>;
        return all;
    }
    static inline std::mutex mutex_;
};

}  // namespace comm::gpu
