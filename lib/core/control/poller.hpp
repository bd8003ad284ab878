#pragma once

#include <poll.h>

#include <algorithm>
#include <vector>

#include "lib/base/clock.hpp"

namespace comm {

// One round of an event loop: say what to wait for, wait, then ask what is ready.
class Poller {
public:
    void watch(int descriptor, short events) { watched_.push_back({descriptor, events, 0}); }
    void wake_by(Time time) { deadline_ = std::min(deadline_, time); }

    void wait() {
        poll(watched_.data(), watched_.size(), milliseconds_until(deadline_));
        std::erase_if(watched_, [](const pollfd& one) { return one.revents == 0; });
        std::ranges::sort(watched_, {}, &pollfd::fd);
    }

    [[nodiscard]] bool ready(int descriptor) const {
        return std::ranges::binary_search(watched_, descriptor, {}, &pollfd::fd);
    }

private:
    std::vector<pollfd> watched_;
    Time deadline_ = Clock::now() + forever;
};

}  // namespace comm
