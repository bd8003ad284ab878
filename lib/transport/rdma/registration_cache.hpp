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
struct Pin {
    std::shared_ptr<const void> owner;
    std::vector<std::shared_ptr<Device>> devices;
    std::vector<Registration> registrations;  // none if the region could not be pinned
    std::string failure;                      // why not
    bool on_gpu = false;
};

// Registers regions on first use. A registration ends with its region or with this object, whichever goes first:
// the pool outlives jobs, and must not keep their devices open. Any thread may use it.
class Pins {
public:
    Pins(std::span<const Port> ports, const Log& log) : ports_(ports), log_(&log) {}
    Pins(const Pins&) = delete;
    Pins& operator=(const Pins&) = delete;
    ~Pins();

    // Valid while the region lives. Null if it cannot be pinned, which is logged once.
    const Pin* find(Region& region);
    // The same, but it throws the reason.
    const Pin& require(Region& region);

private:
    const Pin& attempt(Region& region);
    std::shared_ptr<Pin> make(const Region& region);

    std::span<const Port> ports_;
    const Log* log_;
    std::shared_ptr<const void> identity_ = std::make_shared<char>();
    std::mutex mutex_;
    std::vector<std::weak_ptr<Pin>> made_;
};

}  // namespace comm::rdma
