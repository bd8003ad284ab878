#pragma once

#include <comm/comm.h>
#include <fmt/core.h>

#include <cerrno>
#include <exception>
#include <memory>
#include <string>
#include <string_view>

namespace comm {

// Every failure inside the library: the status that the caller gets, and a sentence for the operator.
class Error : public std::exception {
public:
    template <class... Args>
    Error(comm_status_t status, fmt::format_string<Args...> format, Args&&... args)
        : text_(std::make_shared<const std::string>(fmt::format(format, std::forward<Args>(args)...))),
          status_(status) {}
    // No move, which would leave an error without its text.
    Error(const Error&) = default;
    Error& operator=(const Error&) = default;

    [[nodiscard]] const char* what() const noexcept override { return text_->c_str(); }
    [[nodiscard]] comm_status_t status() const { return status_; }

private:
    // Copies cross threads, and ThreadSanitizer cannot see how those of a std::runtime_error share their text.
    std::shared_ptr<const std::string> text_;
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
