// In the place of MPI's functions of these names.
#pragma once

#include "abi.hpp"

namespace comm::mpi {

int init(int* count, char*** words);
int init_thread(int* count, char*** words, int required, int* provided);

}  // namespace comm::mpi
