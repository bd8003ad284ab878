#pragma once

#include <stdexcept>
#include <string>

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

template <class Body>
Result guarded(Body body) noexcept {
    try {
        body();
        return Result::success;
    } catch (...) {
        return report_current_failure();
    }
}

template <class T>
T& required(T* pointer, const char* name) {
    if (pointer == nullptr) throw Failure(Result::invalid_argument, std::string(name) + " is null");
    return *pointer;
}

}  // namespace comm::nccl
