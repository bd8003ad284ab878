#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "lib/base/log.hpp"
#include "lib/memory/region.hpp"
#include "lib/transport/rdma/port.hpp"

namespace comm::rdma {

// A region's registration with each of the transport's ports.
struct Registration {
    std::shared_ptr<const void> owner;
    std::vector<std::shared_ptr<Device>> devices;
    std::vector<MemoryRegion> regions;  // none if the region could not be pinned
    std::string failure;                // why not
    bool on_gpu = false;
};

// Registers regions on first use. A registration ends with its region or with this object, whichever goes first:
// the pool outlives jobs, and must not keep their devices open. Any thread may use it.
class RegistrationCache {
public:
    RegistrationCache(std::span<const Port> ports, const Log& log) : ports_(ports), log_(&log) {}
    RegistrationCache(const RegistrationCache&) = delete;
    RegistrationCache& operator=(const RegistrationCache&) = delete;
    ~RegistrationCache();

    // Valid while the region lives. Null if it cannot be pinned, which is logged once.
    const Registration* find(Region& region);
    // The same, but it throws the reason.
    const Registration& require(Region& region);

private:
    const Registration& attempt(Region& region);
    std::shared_ptr<Registration> make(const Region& region);

    std::span<const Port> ports_;
    const Log* log_;
    std::shared_ptr<const void> identity_ = std::make_shared<char>();
    std::mutex mutex_;
    std::vector<std::weak_ptr<Registration>> made_;
};

}  // namespace comm::rdma
