#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

#include "adapters/nccl/abi.hpp"

namespace comm::nccl {

struct Failure : std::runtime_error {
    Failure(Result code, const std::string& sentence) : std::runtime_error(sentence), result(code) {}

    Result result;
};

// Throws libcomm's message.
void check(comm_status_t status);

// Keeps the exception being handled for ncclGetLastError.
Result report_current_failure() noexcept;

// For a function that libcomm has nothing behind.
Result unsupported(const char* function, const char* advice) noexcept;

// `body` returns nothing, or the result.
template <class Body>
Result guarded(Body body) noexcept {
    try {
        if constexpr (std::is_void_v<decltype(body())>) {
            body();
            return Result::success;
        } else {
            return body();
        }
    } catch (...) {
        return report_current_failure();
    }
}

template <class T>
T& required(T* pointer, const char* name) {
    if (pointer == nullptr) throw Failure(Result::invalid_argument, std::string(name) + " is null");
    return *pointer;
}

inline void check_initialised(const Versioned& head, const char* name, const char* initializer) {
    if (head.magic != Versioned::initialised)
        throw Failure(Result::invalid_argument, std::string(name) + " does not start from " + initializer);
}

}  // namespace comm::nccl
