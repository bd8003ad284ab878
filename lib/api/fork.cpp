#include "lib/api/fork.hpp"

#include <pthread.h>

#include "lib/api/group.hpp"
#include "lib/memory/pool.hpp"
#include "lib/memory/streaming.hpp"

namespace comm {
namespace {

// NOLINTBEGIN(*-non-const-global-variables): a fork concerns the whole process
constinit std::atomic<bool> cuda_used{false};
bool cuda_inherited = false;
// NOLINTEND(*-non-const-global-variables)

void enter_child() {
    cuda_inherited = cuda_used;
    forget_group();
}

// As the library loads, it sets up the static variables that calls reach outside any guard.
[[gnu::constructor]] void prepare_for_forks() {
    fork_generation();
    Pool::of_process();
    std::ignore = find_kernel(COMM_INT8, COMM_SUM);
    std::ignore = outgrows_cache(0);
    pthread_atfork(nullptr, nullptr, enter_child);
    ForkGuard::install();
}

}  // namespace

bool cuda_usable() { return !cuda_inherited && !ForkGuard::cut_short(); }

int current_device() {
    if (!cuda_usable()) return COMM_HOST;
    const ForkGuard guard;
    return gpu::current_gpu();
}

void require_device(int ordinal) {
    if (cuda_inherited) {
        throw Error(COMM_ERR_UNSUPPORTED,
                    "GPU {} cannot be used in a process that was forked after its parent had used CUDA: fork earlier, "
                    "or exec",
                    ordinal);
    }
    const ForkGuard guard;
    gpu::require_gpu(ordinal);
    cuda_used = true;
}

}  // namespace comm
