#include "lib/base/system.hpp"

#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <internal/files.hpp>

#include "lib/base/error.hpp"
#include "lib/base/hash.hpp"
#include "lib/base/per_process.hpp"

namespace comm {
namespace {

// Each thread counts itself, so no more are taken for the library's than the kernel knows of.
struct OwnThreads {
    std::atomic<long> started{0};
    std::atomic<long> ended{0};
};

}  // namespace

uint64_t random_number() {
    uint64_t number = 0;
    if (getentropy(&number, sizeof number) != 0) throw system_error("get random bytes");
    return number;
}

std::string host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    return gethostname(name.data(), HOST_NAME_MAX) == 0 ? name.data() : "unnamed";
}

uint64_t machine_identity() {
    const std::string boot = first_line("/proc/sys/kernel/random/boot_id");
    return hash(boot.empty() ? host_name() : boot);
}

std::string first_line(const std::string& path) {
    const std::string contents = contents_of(path);
    return contents.substr(0, contents.find('\n'));
}

std::thread start_thread(const char* name, std::function<void()> body) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);  // which the thread inherits
    const OnExit restore([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
    return std::thread([name, body = std::move(body), &own = per_process<OwnThreads>()] {
        pthread_setname_np(pthread_self(), name);
        ++own.started;
        body();
        ++own.ended;
    });
}

bool program_has_one_thread() {
    const OwnThreads& own = per_process<OwnThreads>();
    const long started = own.started;
    const std::string status = contents_of("/proc/self/status");
    constexpr std::string_view field = "\nThreads:";
    const size_t at = status.find(field);
    return at != std::string::npos && std::stol(status.substr(at + field.size())) - (started - own.ended) == 1;
}

}  // namespace comm
