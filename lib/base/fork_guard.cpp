#include "lib/base/fork_guard.hpp"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"

namespace comm {
namespace {

// A library that is being loaded may itself wait for the fork, in pthread_atfork, so the fork's wait has an end.
constexpr std::chrono::seconds longest_fork_delay{2};

struct Guards {
    std::mutex entrance;
    std::atomic<int> threads{0};
    bool cut_short = false;
};

// NOLINTBEGIN(*-non-const-global-variables): a fork concerns the whole process
constinit Guards guards;
thread_local int own_guards = 0;
// NOLINTEND(*-non-const-global-variables)

int guarded_others() { return guards.threads - (own_guards > 0 ? 1 : 0); }

void await_guards() {
    guards.entrance.lock();
    const Time deadline = Clock::now() + longest_fork_delay;
    while (guarded_others() > 0 && Clock::now() < deadline) std::this_thread::sleep_for(100us);
}

void forget_guards() {
    guards.cut_short |= guarded_others() > 0;
    guards.threads -= guarded_others();
    guards.entrance.unlock();
}

}  // namespace

ForkGuard::ForkGuard() {
    if (guards.cut_short) {
        throw Error(COMM_ERR_UNSUPPORTED,
                    "this process was forked while another thread of its parent was loading drivers for libcomm: fork "
                    "before or after that init, or exec");
    }
    if (own_guards == 0) {
        const std::scoped_lock lock(guards.entrance);
        ++guards.threads;
    }
    ++own_guards;
}

ForkGuard::~ForkGuard() {
    if (--own_guards == 0) --guards.threads;
}

void ForkGuard::install() {
    pthread_atfork(await_guards, [] { guards.entrance.unlock(); }, forget_guards);
}

bool ForkGuard::cut_short() { return guards.cut_short; }

}  // namespace comm
