#include "lib/call/wait_detector.hpp"

#include <dlfcn.h>
#include <link.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

namespace comm {

WaitDetector::WaitDetector() : thread_(gettid()) {
    pthread_getcpuclockid(pthread_self(), &cpu_clock_);
    // The GIL is a lock that is built from condition variables, which lie in this structure of CPython's.
    void* const runtime = dlsym(RTLD_DEFAULT, "_PyRuntime");
    Dl_info object;
    void* symbol = nullptr;
    if (runtime == nullptr || dladdr1(runtime, &object, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr) return;
    python_runtime_ = reinterpret_cast<uintptr_t>(runtime);
    python_runtime_bytes_ = static_cast<const ElfW(Sym)*>(symbol)->st_size;
}

bool WaitDetector::waiting() noexcept try {
    timespec used{};
    clock_gettime(cpu_clock_, &used);
    const Duration cpu_time = used.tv_sec * 1s + used.tv_nsec * 1ns;
    if (cpu_time != cpu_time_) still_since_ = Clock::now();
    cpu_time_ = cpu_time;
    return Clock::now() - still_since_ >= 10ms && in_futex_wait();
} catch (const std::exception&) {
    return false;
}

// glibc waits with FUTEX_WAIT_BITSET for condition variables, semaphores, joins, and locks that are shared or timed.
// Plain mutexes and libgomp's barriers use FUTEX_WAIT.
bool WaitDetector::in_futex_wait() const {
    std::ifstream file("/proc/self/task/" + std::to_string(thread_) + "/syscall");
    if (!file) return true;  // overtaking too early is better than a deadlock
    long call = -1;
    uintptr_t word = 0;
    long operation = 0;
    file >> call >> std::hex >> word >> operation;  // fails on "running"
    return file && call == SYS_futex && (operation & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET &&
           word - python_runtime_ >= python_runtime_bytes_;
}

}  // namespace comm
