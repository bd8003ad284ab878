// For the tests that need settings which no user can choose. Their program links the library's internals.
#pragma once

#include "lib/communicator/communicator.hpp"
#include "tests/faults/faults.hpp"

namespace faults {

// Joins the job with the environment's settings as `change` leaves them, and waits for the others.
inline void init_with(Comm& joined, Process& self, const std::function<void(comm::Settings&)>& change) {
    const comm_bootstrap_t bootstrap = self.bootstrap();
    const auto allgather = [&](comm::Bytes mine, comm::MutableBytes all, comm::Duration /*timeout*/) {
        bootstrap.allgather(bootstrap.context, mine.data(), all.data(), mine.size(), -1);
    };
    comm::Settings settings = comm::read_settings(nullptr);
    change(settings);
    joined.handle = comm::Communicator::init(self.rank, self.size, allgather, settings).release();
    self.barrier();
}

}  // namespace faults
