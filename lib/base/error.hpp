#pragma once

#include <comm/comm.h>
#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string_view>

namespace comm {

// Every failure inside the library: the status that the caller gets, and a sentence for the operator.
class Error : public std::runtime_error {
public:
    template <class... Args>
    Error(comm_status_t status, fmt::format_string<Args...> format, Args&&... args)
        : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), status_(status) {}

    [[nodiscard]] comm_status_t status() const { return status_; }

private:
    comm_status_t status_;
};

// "cannot <action>: <what errno means>", with the cure where a limit is the cause.
[[nodiscard]] Error system_error(std::string_view action, int code = errno);

// The exception being handled, whatever its type.
[[nodiscard]] Error current_error();

// Runs an action when its scope ends, by a return or by an exception.
template <class Action>
class OnExit {
public:
    explicit OnExit(Action action) : action_(std::move(action)) {}
    OnExit(const OnExit&) = delete;
    ~OnExit() { action_(); }

private:
    Action action_;
};

}  // namespace comm
