#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <string>

#include "lib/base/clock.hpp"

namespace comm {

// For how long the thread that made this has since been ready to run, but without a core.
class CoreWait {
public:
    // From any thread, and it allocates nothing. It stays as it was once that thread has ended.
    [[nodiscard]] Duration total() noexcept { return run_delay() - before_; }

private:
    // The file's second number, in nanoseconds. A Descriptor might allocate.
    Duration run_delay() noexcept {
        std::array<char, 64> line{};
        const int file = open(schedstat_.c_str(), O_RDONLY | O_CLOEXEC);
        if (file < 0) return latest_;
        const bool has_read = read(file, line.data(), line.size()) > 0;
        close(file);
        const char* const space = std::ranges::find(line, ' ');
        int64_t delay = 0;
        if (has_read && space != line.end()) std::from_chars(space + 1, line.end(), delay);
        return latest_ = std::max<Duration>(latest_, std::chrono::nanoseconds(delay));
    }

    std::string schedstat_ = "/proc/self/task/" + std::to_string(gettid()) + "/schedstat";
    std::atomic<Duration> latest_{};
    Duration before_ = run_delay();
};

}  // namespace comm
