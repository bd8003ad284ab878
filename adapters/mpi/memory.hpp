// In the place of MPI's functions of these names.
#pragma once

#include "abi.hpp"

namespace comm::mpi {

int alloc_mem(Count bytes, Info info, void* pointer);
int free_mem(void* memory);

}  // namespace comm::mpi
