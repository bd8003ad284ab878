#pragma once

#include <comm/comm.h>
#include <fmt/core.h>

#include <cerrno>
#include <exception>
#include <memory>
#include <new>
#include <string>
#include <string_view>

namespace comm {

class Error;

// "cannot <action>: <what errno means>", with the cure where a limit is the cause.
[[nodiscard]] Error system_error(std::string_view action, int code = errno);

// Every failure inside the library: the status that the caller gets, and a sentence for the operator.
class Error : public std::exception {
public:
    template <class... Args>
    Error(comm_status_t status, fmt::format_string<Args...> format, Args&&... args)
        : text_(std::make_shared<const std::string>(fmt::format(format, std::forward<Args>(args)...))),
          what_(text_->c_str()),
          status_(status) {}
    // These allocate nothing, nor does a copy of any error.
    static Error literal(comm_status_t status, const char* text) noexcept { return {text, status}; }
    static Error out_of_memory() noexcept { return literal(COMM_ERR_SYSTEM, "out of memory"); }
    // No move, which would leave an error without its text.
    Error(const Error&) = default;
    Error& operator=(const Error&) = default;

    [[nodiscard]] const char* what() const noexcept override { return what_; }
    [[nodiscard]] comm_status_t status() const { return status_; }
    // Whether the kernel had no memory or descriptor for this process, which no peer can have caused.
    [[nodiscard]] bool is_shortage() const { return shortage_; }

private:
    friend Error system_error(std::string_view action, int code);

    Error(const char* text, comm_status_t status) noexcept : what_(text), status_(status) {}

    // Copies cross threads, and ThreadSanitizer cannot see how those of a std::runtime_error share their text.
    std::shared_ptr<const std::string> text_;
    const char* what_;
    comm_status_t status_;
    bool shortage_ = false;
};

// A lack of another resource, which is handled as one of memory. Its text is a literal.
class Shortage : public std::bad_alloc {
public:
    explicit Shortage(const char* text) : text_(text) {}
    [[nodiscard]] const char* what() const noexcept override { return text_; }

private:
    const char* text_;
};

// The exception being handled, whatever its type.
[[nodiscard]] Error current_error() noexcept;

// For code that must go on without memory. Says whether the action ran to its end.
template <class Action>
bool if_memory_allows(Action&& action) {
    try {
        std::forward<Action>(action)();
        return true;
    } catch (const std::bad_alloc&) {
        return false;
    }
}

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
