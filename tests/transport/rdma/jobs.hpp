// What the tests of whole jobs over RDMA share. They need the machine of tests/softroce/run.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <thread>

#include "tests/harness/ranks.hpp"
#include "tests/transport/rdma/guest.hpp"

namespace rdma_jobs {

using namespace std::chrono_literals;
using doctest::Contains;
using harness::Environment;
using harness::Rank;

constexpr size_t kib = 1024;
constexpr size_t mib = 1024 * kib;

harness::Job job(int size, const char* transports = "rdma");
// Each rank is a host with `cards` cards of tests/softroce/fabric, in rank order.
harness::Job job_on_switch(int size, int cards, const char* transports);
// As harness::run, but the body sees the rank's log, which a failure shows too.
void run_logged(const harness::Job& job, const std::function<void(Rank&, const guest::Log&)>& body);

// Fails the test unless `done` comes true within a minute.
void await(const char* what, const std::function<bool()>& done);

std::span<int> from_pool(size_t bytes);
comm_t copy_of(comm_t parent);

// An allreduce in three parts, for a test that does something between them.
void fill_for_sum(comm_t comm, std::span<int> send);
comm_status_t sum(comm_t comm, std::span<const int> send, std::span<int> receive);
void check_summed(comm_t comm, std::span<const int> receive);

void check_sum(const Rank& self, std::span<int> send, std::span<int> receive);
void check_sum(comm_t comm, size_t bytes);
inline void check_sum(const Rank& self, size_t bytes) { check_sum(self.comm, bytes); }
comm_status_t sum_until_failure(const Rank& self, std::span<int> data);
// Passes a small message round the ring.
void check_message(comm_t comm);
// Checks that nothing writes to `data` during `meanwhile` and a moment more.
void check_left_alone(std::span<int> data, const std::function<void()>& meanwhile = {});

// Over all peers.
uint64_t total(const Rank& self, uint64_t comm_counters_t::* counter);
std::string transport_to(const Rank& self, int peer);
// The bytes that count against this process's `ulimit -l`.
size_t pinned_bytes();

}  // namespace rdma_jobs
