#pragma once

#include <fmt/core.h>

#include "lib/net/connection.hpp"
#include "tests/harness/ranks.hpp"

namespace support {

using harness::Environment;
using harness::Process;

// Whether this program could move into a network namespace of its own, where no port is another program's.
bool isolated();

uint16_t free_port();

// A job whose processes have RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT; `ranks` gives each process's RANK.
harness::Job by_hand(int size, const std::vector<int>& ranks, uint16_t port, Environment more = {});
harness::Job by_hand(int size, uint16_t port, Environment more = {});

// Checks the place of this rank, and that the sum of `weight` times each rank's number plus one is right. Destroys.
void check_and_destroy(comm_t comm, int rank, int size, int weight = 1);
void init_and_check(int rank, int size, int weight = 1);

// Connects to a port of this host, once something listens there.
comm::Connection connect_when_open(uint16_t port);
comm::Message await_message(comm::Connection& connection);
void pause_for(int milliseconds);

void limit_descriptors(int limit);

}  // namespace support
