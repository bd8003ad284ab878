// One libcomm job serves all of MPI_COMM_WORLD. A communicator is made when only its own ranks are at hand, and the
// cheap way to make one is a split, which needs all of a parent's. So each set of processes is given a parent, once.
#pragma once

#include <vector>

#include "abi.hpp"
#include "counterpart.hpp"

namespace comm::mpi {

// Collective over MPI_COMM_WORLD.
void start_job();
void end_job();

// Collective over `comm`. `members` are its processes' ranks in MPI_COMM_WORLD.
std::shared_ptr<Counterpart> make_counterpart(Comm comm, std::vector<int> members);

}  // namespace comm::mpi
