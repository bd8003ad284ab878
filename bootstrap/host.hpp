// The host of a meeting takes each rank's card, and gives every rank all the cards or the same failure.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <thread>

#include "lib/base/descriptor.hpp"

namespace comm::meeting {

// Hosts one meeting on a thread that nobody waits for. It listens until the first rank comes, however long that takes.
void host_in_background(Descriptor listener, uint64_t job);

// Rank 0's thread that hosts the meeting of comm_init.
class Host {
public:
    // On the first free port. Null if another process of this machine is hosting this very meeting;
    // throws COMM_ERR_SYSTEM if every port is taken.
    static std::unique_ptr<Host> open(std::span<const uint16_t> ports, uint64_t job);

    Host(Descriptor claim, Descriptor listener, uint64_t job);
    Host(const Host&) = delete;
    Host& operator=(const Host&) = delete;
    // Calls the meeting off unless it is decided, and waits until the ranks have been told.
    ~Host();

    [[nodiscard]] uint16_t port() const { return port_; }

private:
    Descriptor claim_;
    uint16_t port_;
    Doorbell leaving_;
    std::thread thread_;
};

}  // namespace comm::meeting
