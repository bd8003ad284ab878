#include "lib/net/poller.hpp"

#include "lib/base/error.hpp"

namespace comm {

void Poller::reset() {
    watched_.clear();
    deadline_ = Time::max();
}

void Poller::wait() {
    // The kernel refuses more entries than the process may have descriptors, so each is named once.
    std::ranges::sort(watched_, {}, &pollfd::fd);
    for (size_t i = watched_.size(); i-- > 1;) {
        if (watched_[i - 1].fd != watched_[i].fd) continue;
        watched_[i - 1].events |= watched_[i].events;
        watched_[i].fd = -1;
    }
    std::erase_if(watched_, [](const pollfd& one) { return one.fd < 0; });

    int ready = 0;
    do {
        const int64_t left = std::chrono::nanoseconds(Clock::longest_sleep(deadline_ - Clock::now())).count();
        const timespec limit{left / std::nano::den, left % std::nano::den};
        ready = ppoll(watched_.data(), watched_.size(), &limit, nullptr);
    } while (ready == 0 && Clock::now() < deadline_);
    if (ready < 0 && errno != EINTR) throw system_error("wait for peers");
    std::erase_if(watched_, [](const pollfd& one) { return one.revents == 0; });
}

}  // namespace comm
