#pragma once

#include <list>
#include <mutex>

#include "lib/base/descriptor.hpp"

namespace comm {

// The doorbells that no thread sleeps on just now. It has one from the start, and grows with the number of sleepers.
class DoorbellPool {
    friend class Waker;

    std::mutex mutex_;
    std::list<Doorbell> free_{1};
};

// Ends the sleep of a communicator's driver, from any thread. It has a descriptor only during a sleep, so that
// communicators cost none. A sleeper must look for news once more after `begin_sleep`.
class Waker {
public:
    explicit Waker(DoorbellPool& pool) : pool_(pool) {}

    // Returns the descriptor to wait for.
    int begin_sleep();
    void end_sleep() noexcept;
    void wake();

private:
    DoorbellPool& pool_;
    std::list<Doorbell> borrowed_;  // under the pool's mutex
    bool rung_ = false;
};

}  // namespace comm
