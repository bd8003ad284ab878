#pragma once

#include "bootstrap/venue.hpp"
#include "lib/base/bytes.hpp"
#include "lib/base/clock.hpp"
#include "lib/base/log.hpp"

namespace comm::meeting {

struct Invitation {
    int rank = 0;
    int size = 1;
    Venue venue = {};
};

// An allgather through the venue's host, which is rank 0 unless the venue is open already. `timeout` counts from the
// latest arrival. A failure that the host knows of is thrown on every rank that has come.
void attend(const Invitation& invitation, Bytes mine, MutableBytes all, Duration timeout, const Log& log);

}  // namespace comm::meeting
