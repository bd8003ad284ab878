// How a thread waits for its peers: it spins briefly, yields, then sleeps.
#pragma once

#include "lib/base/waker.hpp"
#include "lib/call/request.hpp"
#include "lib/transport/link.hpp"

namespace comm {

// What a blocked caller runs now and then: see comm_set_wait_hook. It may be empty.
struct WaitHook {
    static constexpr Duration interval = 1ms;

    void run() const {
        if (function != nullptr) function(context);
    }
    // How long the caller may sleep, if it would otherwise sleep that long.
    [[nodiscard]] Duration limit(Duration sleep) const {
        return function != nullptr ? std::min(sleep, interval) : sleep;
    }
    // As Request::wait.
    void wait(Request& request) const;

    comm_wait_hook_t function = nullptr;
    void* context = nullptr;
};

// Paces the fruitless polls of one wait.
class Backoff {
public:
    struct Limits {
        Duration spin;
        Duration yield;               // from the start, like `spin`
        Duration patience = forever;  // after which the wait is left to another thread
        WaitHook hook{};              // runs at every pause after the spin
    };

    explicit Backoff(Limits limits) : limits_(limits) {}

    void reset() {
        polls_ = 0;
        waited_ = {};
    }
    // Pauses or yields, or returns false if it is time to sleep.
    bool pause();
    // When the wait began. Only after `pause` has returned false.
    [[nodiscard]] Time since() const { return since_; }
    // As of the start of the last pause. The first polls are not timed.
    [[nodiscard]] Duration waited() const { return waited_; }

private:
    Limits limits_;
    unsigned polls_ = 0;
    Time since_;
    Duration waited_{};
};

// A thread's sleep, which any of the blockers' links or the waker can end. After `begin` the owner must poll the
// links once more before `until`, or it could miss what came just before.
class Sleep {
public:
    // So many can be waited for without an allocation.
    static constexpr size_t usual_blockers = 8;

    explicit Sleep(Waker& waker) : waker_(waker) { blockers_.reserve(usual_blockers); }

    void begin(std::span<const Blocker> blockers);
    [[nodiscard]] bool covers(std::span<const Blocker> blockers) const {
        return std::ranges::equal(blockers, blockers_);
    }
    void until(Time deadline);
    // A link may find only now that it has failed.
    void end();

private:
    Waker& waker_;
    std::vector<Blocker> blockers_;
    Poller poller_;
};

}  // namespace comm
