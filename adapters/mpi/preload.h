/* What the preload and an adapter, which knows one MPI's binary interface, offer each other. */
#ifndef COMM_ADAPTERS_MPI_PRELOAD_H
#define COMM_ADAPTERS_MPI_PRELOAD_H

#include <comm/comm.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The preload's: the process's MPI library, as a handle for dlsym. It is known before an adapter is loaded. */
COMM_API void* comm_mpi_library(void);

/* An adapter's: what takes the place of a function such as "Allreduce". */
COMM_API void* comm_mpi_replacement(const char* name);

#ifdef __cplusplus
}
#endif

#endif
