#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace comm {

enum class LogLevel : uint8_t { warn, info, trace };

// Writes whole lines to standard error, each naming the rank that speaks.
class Log {
public:
    Log(LogLevel level, int rank) : Log(level, fmt::format("rank {}", rank)) {}
    Log(LogLevel level, std::string speaker) : level_(level), speaker_(std::move(speaker)) {}

    [[nodiscard]] bool shows(LogLevel level) const { return level <= level_; }

    template <class... Args>
    void operator()(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
        if (shows(level)) write(level, fmt::format(format, std::forward<Args>(args)...));
    }

private:
    void write(LogLevel level, std::string_view text) const;

    LogLevel level_;
    std::string speaker_;
};

}  // namespace comm
