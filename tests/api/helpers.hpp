#pragma once

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

#include "tests/harness/ranks.hpp"

// An allreduce with a known answer.
inline void require_usable(comm_t comm, size_t count = 3) {
    const int size = comm_get_size(comm);
    std::vector<int32_t> values(count, comm_get_rank(comm) + 1);
    REQUIRE_OK(comm_allreduce(values.data(), values.data(), count, COMM_INT32, COMM_SUM, comm, nullptr));
    REQUIRE((values == std::vector<int32_t>(count, size * (size + 1) / 2)));
}

// Starts an allreduce in place.
inline comm_request_t start_sum(int32_t* values, size_t count, comm_t comm) {
    comm_request_t request = nullptr;
    REQUIRE_OK(comm_group_start());
    REQUIRE_OK(comm_allreduce(values, values, count, COMM_INT32, COMM_SUM, comm, nullptr));
    REQUIRE_OK(comm_group_end(&request));
    return request;
}

inline void finish(comm_request_t request) {
    REQUIRE_OK(comm_wait(request));
    REQUIRE_OK(comm_request_free(request));
}

// The harness's watchdog is the deadline.
template <class Condition>
void sleep_until(const Condition& condition) {
    while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

inline void run_on_shm_and_tcp(harness::Job job, const std::function<void(harness::Rank&)>& body) {
    for (const std::string transport : {"shm", "tcp"}) {
        INFO(transport);
        job.environment["COMM_TRANSPORTS"] = transport;
        harness::run(job, body);
    }
}
