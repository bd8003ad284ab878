#include "tests/harness/meeting.hpp"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstring>
#include <system_error>

namespace harness {

constexpr size_t most_per_round = 4096;

struct Meeting::LaunchArguments {
    std::atomic<uint32_t> arrivals;  // the first rank's counts everyone's
    std::atomic<pid_t> pid;
    char note[256];
    // Rounds alternate, since a rank may write its next part while another still reads this one.
    std::byte parts[2][most_per_round];
};

Meeting::Meeting(int size) {
    const auto count = static_cast<size_t>(size);
    void* memory =
        mmap(nullptr, count * sizeof(LaunchArguments), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    seats_ = {static_cast<LaunchArguments*>(memory), count};
}

Meeting::~Meeting() { munmap(seats_.data(), seats_.size_bytes()); }

bool Meeting::allgather(int rank, const void* mine, void* all, size_t bytes, double timeout) {
    for (size_t done = 0; done < bytes; done += most_per_round) {
        const size_t part = std::min(most_per_round, bytes - done);
        const uint32_t side = round_ % 2;
        std::memcpy(seats_[static_cast<size_t>(rank)].parts[side], static_cast<const std::byte*>(mine) + done, part);
        if (!wait_for_all(timeout)) return false;
        for (size_t peer = 0; peer < seats_.size(); ++peer) {
            std::memcpy(static_cast<std::byte*>(all) + peer * bytes + done, seats_[peer].parts[side], part);
        }
    }
    return true;
}

bool Meeting::wait_for_all(double timeout) {
    const auto start = std::chrono::steady_clock::now();
    const size_t everyone = ++round_ * seats_.size();
    std::atomic<uint32_t>& arrivals = seats_[0].arrivals;
    if (++arrivals == everyone) syscall(SYS_futex, &arrivals, FUTEX_WAKE, INT_MAX);
    for (uint32_t seen = arrivals; seen < everyone; seen = arrivals) {
        const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
        if (timeout >= 0 && waited.count() > timeout) return false;
        const timespec nap{0, 50'000'000};
        syscall(SYS_futex, &arrivals, FUTEX_WAIT, seen, &nap);
    }
    return true;
}

void Meeting::set_pid(int rank, pid_t pid) { seats_[static_cast<size_t>(rank)].pid = pid; }
pid_t Meeting::pid(int rank) const { return seats_[static_cast<size_t>(rank)].pid; }

void Meeting::set_note(int rank, std::string_view note) {
    char* text = seats_[static_cast<size_t>(rank)].note;
    text[note.copy(text, sizeof(LaunchArguments::note) - 1)] = '\0';
}

std::string Meeting::note(int rank) const { return seats_[static_cast<size_t>(rank)].note; }

}  // namespace harness
