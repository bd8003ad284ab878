#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "lib/base/pci.hpp"
#include "lib/base/system.hpp"
#include "lib/memory/mapping.hpp"

namespace comm {

// How a network card gets at memory on a GPU.
struct GpuMemory {
    Descriptor dmabuf;  // empty if the driver exports none
    size_t offset = 0;  // of the region in it
    std::optional<PciAddress> gpu{};
};

// Memory that stays in place while the region lives, so that transports may map it into peers or register it with a
// network card once, and then move data without frames: an arena of the pool, or memory that the caller registered.
class Region : public std::enable_shared_from_this<Region> {
public:
    explicit Region(size_t bytes);                                           // new memory, which local peers can map
    explicit Region(MutableBytes bytes, std::optional<GpuMemory> gpu = {});  // memory that exists already
    // An ordinary buffer, for as long as one call lasts. A transport registers it only if that is cheaper than copying.
    static std::shared_ptr<Region> for_one_call(Bytes bytes);
    static constexpr size_t smallest_transient = 1 * mib;
    ~Region();

    [[nodiscard]] uint64_t id() const { return id_; }
    [[nodiscard]] MutableBytes bytes() const { return bytes_; }
    [[nodiscard]] size_t offset_of(Bytes part) const { return static_cast<size_t>(part.data() - bytes_.data()); }
    // The memory file behind the region. Empty for the caller's memory, and in a forked child.
    [[nodiscard]] const Descriptor& file() const { return file_; }
    [[nodiscard]] bool transient() const { return transient_; }
    // In a forked child, where its lock and attachments are as the parent's threads happened to leave them.
    [[nodiscard]] bool inherited() const { return generation_ != fork_generation(); }
    // Null for memory that the CPU can touch.
    [[nodiscard]] const GpuMemory* on_gpu() const { return gpu_ ? &*gpu_ : nullptr; }

    // What `owner` keeps with this region, such as a registration: made on first use, destroyed before the memory.
    // Those of owners that are gone make way for it, since a region may outlive any number of jobs.
    std::shared_ptr<void> attachment(const std::shared_ptr<const void>& owner,
                                     const std::function<std::shared_ptr<void>()>& make);

private:
    uint64_t id_ = random_number();
    unsigned generation_ = fork_generation();
    Descriptor file_;
    Mapping mapping_;
    MutableBytes bytes_;
    std::optional<GpuMemory> gpu_;
    bool transient_ = false;
    std::mutex mutex_;
    std::map<std::weak_ptr<const void>, std::shared_ptr<void>, std::owner_less<>> attachments_;
};

inline bool is_on_gpu(const Region* region) { return region != nullptr && region->on_gpu() != nullptr; }

// Keeps a buffer of the pool, and its region, alive even after the caller frees it.
using Hold = std::shared_ptr<Region>;

}  // namespace comm
