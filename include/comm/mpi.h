/* Makes a communicator from an MPI one. Inline, so that libcomm itself is tied to no MPI. */
#ifndef COMM_MPI_H
#define COMM_MPI_H

#include <comm/comm.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static inline comm_status_t comm_mpi_allgather(void* context, const void* mine, void* all, size_t bytes,
                                               double timeout) {
    MPI_Comm world = *(MPI_Comm*)context;
    const double start = MPI_Wtime();
    MPI_Request request = MPI_REQUEST_NULL;
    int size = 0;
    int done = 0;
    int result = MPI_Comm_size(world, &size);
    char* staging = result == MPI_SUCCESS ? (char*)malloc(bytes * ((size_t)size + 1)) : NULL;
    if (!staging) return COMM_ERR_SYSTEM;

    /* MPI cannot cancel a collective, so one that is given up keeps `staging` for good. */
    memcpy(staging, mine, bytes);
    result = MPI_Iallgather(staging, (int)bytes, MPI_BYTE, staging + bytes, (int)bytes, MPI_BYTE, world, &request);
    while (result == MPI_SUCCESS && !done) {
        if (timeout >= 0 && MPI_Wtime() - start > timeout) return COMM_ERR_TIMEOUT;
        result = MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    if (result != MPI_SUCCESS) return COMM_ERR_SYSTEM;
    memcpy(all, staging + bytes, bytes * (size_t)size);
    free(staging);
    return COMM_OK;
}

/* Collective over `world`, which libcomm does not use again once this returns. */
static inline comm_status_t comm_init_mpi(comm_t* comm, MPI_Comm world, const comm_config_t* config) {
    comm_bootstrap_t bootstrap = {0, 0, comm_mpi_allgather, &world};
    int started = 0;
    int ended = 0;
    int between_groups = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    /* Otherwise the size stays 0, which comm_init_custom refuses. */
    if (started && !ended && world != MPI_COMM_NULL && MPI_Comm_test_inter(world, &between_groups) == MPI_SUCCESS &&
        !between_groups) {
        MPI_Comm_rank(world, &bootstrap.rank);
        MPI_Comm_size(world, &bootstrap.size);
    }
    return comm_init_custom(comm, &bootstrap, config);
}

#endif
