#pragma once

#include <comm/comm.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace harness {

// Memory that a test's processes share, so that they can meet without the library. Made before they are forked.
class Meeting {
public:
    explicit Meeting(int size);
    ~Meeting();
    Meeting(const Meeting&) = delete;
    Meeting& operator=(const Meeting&) = delete;

    // As comm_bootstrap_t's. False if it timed out, after which the meeting is of no more use.
    bool allgather(int rank, const void* mine, void* all, size_t bytes, double timeout);

    void set_pid(int rank, pid_t pid);
    [[nodiscard]] pid_t pid(int rank) const;
    void set_note(int rank, std::string_view note);
    [[nodiscard]] std::string note(int rank) const;

private:
    struct LaunchArguments;
    bool wait_for_all(double timeout);

    std::span<LaunchArguments> seats_;
    uint32_t round_ = 0;
};

}  // namespace harness
