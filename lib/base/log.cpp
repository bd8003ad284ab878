#include "lib/base/log.hpp"

#include <unistd.h>

#include <array>
#include <string>

namespace comm {

void Log::write(LogLevel level, std::string_view text) const {
    constexpr std::array names{"warning", "info", "trace"};
    // One write, so that the lines of ranks that share a terminal stay whole.
    const std::string line = fmt::format("libcomm {} [{}] {}\n", names.at(static_cast<size_t>(level)), speaker_, text);
    [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace comm
