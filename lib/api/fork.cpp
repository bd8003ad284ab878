#include "lib/api/fork.hpp"

#include <pthread.h>

#include "lib/api/group.hpp"
#include "lib/memory/pool.hpp"
#include "lib/memory/streaming.hpp"

namespace comm {
namespace {

// A library that is being loaded may itself wait for the fork, in pthread_atfork, so the fork's wait has an end.
constexpr Duration longest_fork_delay = 2s;

struct ForkState {
    std::mutex entrance;
    std::atomic<int> guarded_threads{0};
    std::atomic<bool> cuda_used{false};
    bool cuda_inherited = false;
    bool cut_short = false;  // by the fork of this process or an ancestor
};

// NOLINTBEGIN(*-non-const-global-variables): a fork concerns the whole process
constinit ForkState fork_state;
thread_local int own_guards = 0;
// NOLINTEND(*-non-const-global-variables)

int guarded_others() { return fork_state.guarded_threads - (own_guards > 0 ? 1 : 0); }

void before_fork() {
    fork_state.entrance.lock();
    const Time deadline = Clock::now() + longest_fork_delay;
    while (guarded_others() > 0 && Clock::now() < deadline) std::this_thread::sleep_for(100us);
}

void enter_child() {
    fork_state.cut_short |= guarded_others() > 0;
    fork_state.guarded_threads -= guarded_others();
    fork_state.cuda_inherited = fork_state.cuda_used;
    fork_state.entrance.unlock();
    forget_group();
}

// As the library loads, it sets up the static variables that calls reach outside any guard. A fork runs the handlers
// in the reverse of this order, so it waits for the guards while it holds no lock that they may need.
[[gnu::constructor]] void prepare_for_forks() {
    fork_generation();
    Pool::of_process();
    std::ignore = find_kernel(COMM_INT8, COMM_SUM);
    std::ignore = outgrows_cache(0);
    pthread_atfork(before_fork, [] { fork_state.entrance.unlock(); }, enter_child);
}

}  // namespace

ForkGuard::ForkGuard() {
    if (fork_state.cut_short) {
        throw Error(COMM_ERR_UNSUPPORTED,
                    "this process was forked while another thread of its parent was loading drivers for libcomm: fork "
                    "before or after that init, or exec");
    }
    if (own_guards == 0) {
        const std::scoped_lock lock(fork_state.entrance);
        ++fork_state.guarded_threads;
    }
    ++own_guards;
}

ForkGuard::~ForkGuard() {
    if (--own_guards == 0) --fork_state.guarded_threads;
}

bool cuda_usable() { return !fork_state.cuda_inherited && !fork_state.cut_short; }

int current_device() {
    if (!cuda_usable()) return COMM_HOST;
    const ForkGuard guard;
    return gpu::current_gpu();
}

void require_device(int ordinal) {
    if (fork_state.cuda_inherited) {
        throw Error(COMM_ERR_UNSUPPORTED,
                    "GPU {} cannot be used in a process that was forked after its parent had used CUDA: fork earlier, "
                    "or exec",
                    ordinal);
    }
    const ForkGuard guard;
    gpu::require_gpu(ordinal);
    fork_state.cuda_used = true;
}

}  // namespace comm
