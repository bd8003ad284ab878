// Where exceptions become statuses.
#pragma once

#include <comm/comm.h>

#include "lib/base/error.hpp"

namespace comm {

// Makes the exception being handled this thread's last error, and returns its status.
comm_status_t report_current_error() noexcept;

template <class Body>
comm_status_t guarded(Body&& body) noexcept {
    try {
        std::forward<Body>(body)();
        return COMM_OK;
    } catch (...) {
        return report_current_error();
    }
}

// For the functions that return their answer.
template <class Answer, class Body>
Answer guarded_answer(Answer on_error, Body&& body) noexcept {
    guarded([&] { on_error = std::forward<Body>(body)(); });
    return on_error;
}

template <class T>
T& required(T* pointer, const char* name) {
    if (pointer == nullptr) throw Error(COMM_ERR_ARGUMENT, "{} is NULL", name);
    return *pointer;
}

}  // namespace comm
