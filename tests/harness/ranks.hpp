// Jobs whose processes have a communicator, and assertions on the library's statuses.
//
//     harness::run({.size = 3, .environment = {{"COMM_TRANSPORTS", "tcp"}}}, [](harness::Rank& self) {
//         REQUIRE_OK(comm_barrier(self.comm));
//     });
#pragma once

#include <comm/comm.h>
#include <doctest/doctest.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "tests/harness/processes.hpp"

#define REQUIRE_OK(call) harness::require_status(__FILE__, __LINE__, #call, call, COMM_OK, {})
// The call fails with `status`, and comm_last_error() contains each of the further arguments.
#define REQUIRE_ERROR(call, status, ...) harness::require_status(__FILE__, __LINE__, #call, call, status, {__VA_ARGS__})

namespace harness {

inline void require_status(const char* file, int line, const char* call, comm_status_t status, comm_status_t expected,
                           std::initializer_list<std::string_view> words) {
    if (status == COMM_OK && expected == COMM_OK) return;
    const std::string message = status == COMM_OK ? "" : comm_last_error();
    const std::string gave = std::string(call) + " gave '" + comm_status_string(status) + "'";
    if (status != expected) {
        ADD_FAIL_AT(file, line, gave, ", not '", std::string(comm_status_string(expected)), "': ", message);
    }
    for (const std::string_view word : words) {
        if (message.find(word) == std::string::npos) {
            ADD_FAIL_AT(file, line, gave, " without the words '", std::string(word), "': ", message);
        }
    }
}

struct Rank : Process {
    comm_t comm = nullptr;
};

// Runs `body` between comm_init_custom and comm_destroy. Destroying must succeed, unless the body saw the communicator
// break. A body that destroys it sets `comm` to null.
inline void run(const Job& job, const std::function<void(Rank&)>& body) {
    run_processes(job, [&](Process& process) {
        Rank self{process};
        const comm_bootstrap_t bootstrap = self.bootstrap();
        REQUIRE_OK(comm_init_custom(&self.comm, &bootstrap, nullptr));
        self.barrier();  // or a failure that the body provokes could reach a rank that is still in init
        body(self);
        if (self.comm == nullptr) return;
        if (comm_async_error(self.comm) == COMM_OK && job.victims.empty()) {
            REQUIRE_OK(comm_destroy(self.comm));
        } else {
            comm_destroy(self.comm);
        }
    });
}

}  // namespace harness
