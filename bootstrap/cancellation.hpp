#pragma once

#include <stop_token>

#include "lib/base/error.hpp"
#include "lib/net/poller.hpp"

namespace comm::bootstrap {

// Lets another thread end a client's waits.
class Cancellation {
public:
    explicit Cancellation(std::stop_token token) : token_(std::move(token)) {}

    // The server knows this rank now, so it will see it leave, tell the other ranks and end.
    void note_registered() { earliest_ = Time::min(); }

    // Waits for what `poller` watches, though it may return before `end`. Throws if init has been cancelled.
    void wait(Poller& poller, Time end) const {
        if (token_.stop_requested() && Clock::now() >= earliest_)
            throw Error(COMM_ERR_ABORTED, "init was cancelled while it waited for the other ranks");
        poller.wake_by(token_.stop_possible() ? std::min(end, Clock::now() + look_interval) : end);
        poller.wait();
    }

private:
    static constexpr Duration look_interval = 50ms;
    // A rank that left unseen would leave the others, and a unique id's server, waiting for it.
    static constexpr Duration time_to_register = 1s;

    std::stop_token token_;
    Time earliest_ = Clock::now() + time_to_register;
};

}  // namespace comm::bootstrap
