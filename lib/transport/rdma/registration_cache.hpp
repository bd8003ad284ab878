#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "lib/base/log.hpp"
#include "lib/memory/region.hpp"
#include "lib/transport/rdma/connection.hpp"

namespace comm::rdma {

// How a connection's rails reach the first bytes of a buffer.
struct Keys {
    size_t bytes = 0;
    RailMask rails = 0;  // that do; for host memory, all or none
    std::array<uint32_t, most_rails> local{};
    std::array<uint32_t, most_rails> remote{};
};

// Registers regions with devices on first use: a lasting one whole, and one that lasts for a call piece by piece, so
// that the first piece travels while the next is registered. A registration ends with its region or with this object,
// whichever goes first: the pool outlives jobs, and must not keep their devices open. Any thread may use it.
class RegistrationCache {
public:
    // Registering costs much the same for a huge page as for a small one.
    static constexpr size_t piece_bytes = huge_page;

    RegistrationCache(std::span<const Port> ports, const Settings& settings, const Log& log)
        : ports_(ports), settings_(settings), log_(log) {}
    RegistrationCache(const RegistrationCache&) = delete;
    RegistrationCache& operator=(const RegistrationCache&) = delete;
    ~RegistrationCache();

    // Valid while the region lives. Why memory cannot be registered is logged once.
    Keys find(Region& region, Bytes part, const Connection& connection, Rights rights);
    // Of a whole region on a GPU. Throws the reason if there is none.
    const ibv_mr& require(Region& region, size_t port);
    // Only ports that have proved it are used for GPU memory.
    void trust_with_gpu(size_t port) { gpu_ports_ |= 1U << port; }

private:
    struct Registration;
    struct Pinned;

    Registration& registration_of(Region& region);
    const Pinned& pin(Registration& registration, const Region& region, MutableBytes piece, size_t port, Rights rights);
    bool registers_for_one_call();

    std::span<const Port> ports_;
    const Settings& settings_;
    const Log& log_;
    std::shared_ptr<const void> identity_ = std::make_shared<char>();
    std::atomic<uint32_t> gpu_ports_{0};
    std::atomic<bool> warned_of_one_call_{false};
    std::once_flag probed_;
    bool registering_pays_ = false;
    std::mutex mutex_;
    std::vector<std::weak_ptr<Registration>> made_;
};

}  // namespace comm::rdma
