#include "tests/faults/chaos/write_trap.hpp"

#include <doctest/doctest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <string>

namespace faults {
namespace {

// NOLINTBEGIN(*-non-const-global-variables): for a signal handler
std::atomic<int> pages_left{0};
std::atomic<void (*)()> on_last_page{nullptr};
// NOLINTEND(*-non-const-global-variables)

bool protect(uintptr_t address, size_t bytes, int protection) {
    return mprotect(reinterpret_cast<void*>(address), bytes, protection) == 0;
}

void on_fault(int /*signal*/, siginfo_t* fault, void* /*context*/) {
    if (fault->si_code != SEGV_ACCERR) {
        std::signal(SIGSEGV, SIG_DFL);  // a real crash, which now comes again
        return;
    }
    if (--pages_left == 0) on_last_page.load()();
    const auto page = static_cast<uintptr_t>(getpagesize());
    protect(reinterpret_cast<uintptr_t>(fault->si_addr) / page * page, page, PROT_READ | PROT_WRITE);
}

}  // namespace

void trap_segment_write(int nth, void (*last_words)()) {
    pages_left = nth;
    on_last_page = last_words;
    struct sigaction action{};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    REQUIRE(sigaction(SIGSEGV, &action, nullptr) == 0);

    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find("memfd:libcomm-segment") == std::string::npos || line.find(" rw-s ") == std::string::npos)
            continue;
        const uintptr_t begin = std::stoul(line, nullptr, 16);
        const uintptr_t end = std::stoul(line.substr(line.find('-') + 1), nullptr, 16);
        REQUIRE(protect(begin, end - begin, PROT_READ));
    }
}

}  // namespace faults
