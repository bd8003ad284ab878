#pragma once

#include <poll.h>

#include <vector>

#include "lib/base/clock.hpp"

namespace comm {

// One round of an event loop: say what to wait for, wait, then ask what is ready.
class Poller {
public:
    // Begins another round, which allocates nothing unless it watches more than any before.
    void reset();
    // A descriptor may be named any number of times, and a negative one is ignored.
    void watch(int descriptor, short events) { watched_.push_back({descriptor, events, 0}); }
    void wake_by(Time time) { deadline_ = std::min(deadline_, time); }

    // A signal may end it early.
    void wait();
    [[nodiscard]] bool ready(int fd) const { return std::ranges::binary_search(watched_, fd, {}, &pollfd::fd); }

private:
    std::vector<pollfd> watched_;
    Time deadline_ = Time::max();
};

}  // namespace comm
