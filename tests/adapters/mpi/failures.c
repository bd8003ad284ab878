/* Errors reach the handler of the call's communicator. */
#include "program.h"

static int handled, last_class;

static void note_error(MPI_Comm* comm, int* code, ...) {
    (void)comm;
    ++handled;
    MPI_Error_class(*code, &last_class);
}

/* MPI_COMM_WORLD keeps the handler that ends the job. */
static MPI_Comm with_handler(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    return comm;
}

#define EXPECT_HANDLED(class, call) (handled = 0, (call), EXPECT(handled == 1 && last_class == (class)))
/* Not for calls that are passed on: MPICH 5 returns success once a handler has returned. */
#define EXPECT_ERROR(class, call) EXPECT_HANDLED(class, EXPECT((call) == (class)))

void bad_arguments(void) {
    const MPI_Comm comm = with_handler();
    int in[2 * MOST_RANKS] = {0}, out[2 * MOST_RANKS], counts[MOST_RANKS] = {-1}, places[MOST_RANKS] = {0};
    MPI_Datatype uncommitted;
    MPI_Type_vector(2, 1, 2, MPI_INT, &uncommitted);
    EXPECT_ERROR(MPI_ERR_COUNT, MPI_Bcast(out, -1, MPI_INT, 0, comm));
    EXPECT_ERROR(MPI_ERR_COUNT, MPI_Allgatherv(in, 0, MPI_INT, out, counts, places, MPI_INT, comm));
    EXPECT_ERROR(MPI_ERR_ROOT, MPI_Bcast(out, 1, MPI_INT, ranks, comm));
    EXPECT_ERROR(MPI_ERR_ROOT, MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, -7, comm));
    EXPECT_ERROR(MPI_ERR_TYPE, MPI_Bcast(out, 1, MPI_DATATYPE_NULL, 0, comm));
    EXPECT_ERROR(MPI_ERR_TYPE, MPI_Bcast(out, 1, uncommitted, 0, comm));
    EXPECT_HANDLED(MPI_ERR_OP, MPI_Allreduce(in, out, 1, MPI_INT, MPI_OP_NULL, comm));
    EXPECT_HANDLED(MPI_ERR_OP, MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_BAND, comm));
    EXPECT_ERROR(MPI_ERR_BUFFER, MPI_Allreduce(in, NULL, 1, MPI_INT, MPI_SUM, comm));
    EXPECT_ERROR(MPI_ERR_BUFFER, MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm));
    EXPECT_ERROR(MPI_ERR_TRUNCATE, MPI_Allgather(in, 2, MPI_INT, out, 1, MPI_INT, comm));
    EXPECT_ERROR(MPI_ERR_ARG, MPI_Allgatherv(in, 1, MPI_INT, out, NULL, places, MPI_INT, comm));
    expect_sum(comm, 1);

    /* Overlaps are erroneous too, but programs get away with them. */
    for (int peer = 0; peer < ranks; ++peer) counts[peer] = 1;
    MPI_Allgatherv(&ranks, 1, MPI_INT, out, counts, places, MPI_INT, comm);
    EXPECT(out[0] == ranks);
    out[0] = rank;
    MPI_Allgather(out, 1, MPI_INT, out, 1, MPI_INT, comm);
    for (int peer = 0; peer < ranks; ++peer) EXPECT(out[peer] == peer);

    MPI_Type_commit(&uncommitted);
    EXPECT(MPI_Bcast(in, 1, uncommitted, 0, comm) == MPI_SUCCESS);
    MPI_Type_free(&uncommitted);
}

void fatal_argument(void) { MPI_Bcast(&rank, 1, MPI_INT, ranks, WORLD); }

void mismatch(void) {
    MPI_Comm comm = with_handler();
    int values[2] = {0};
    EXPECT_ERROR(MPI_ERR_NOT_SAME, MPI_Allreduce(MPI_IN_PLACE, values, 1 + rank % 2, MPI_INT, MPI_SUM, comm));
    MPI_Comm_free(&comm);
    expect_sum(comm = with_handler(), 2);

    static int longer[1 << 20];
    MPI_Request requests[2];
    MPI_Iallreduce(MPI_IN_PLACE, longer, LENGTH(longer) - rank, MPI_INT, MPI_SUM, comm, &requests[0]);
    EXPECT_ERROR(MPI_ERR_NOT_SAME, MPI_Wait(&requests[0], MPI_STATUS_IGNORE));

    expect_sum(comm = with_handler(), 3);
    MPI_Status statuses[2];
    statuses[0].MPI_ERROR = MPI_ERR_OTHER;
    MPI_Ibarrier(WORLD, &requests[0]);
    MPI_Iallreduce(MPI_IN_PLACE, longer, LENGTH(longer) - rank, MPI_INT, MPI_SUM, comm, &requests[1]);
    EXPECT_ERROR(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests, statuses));
    EXPECT(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_NOT_SAME);
}

/* With a timeout. Rank 1 misses a communicator's second collective, and then another's first. */
void late_rank(void) {
    const MPI_Comm used = with_handler(), unused = with_handler();
    MPI_Request request;
    MPI_Barrier(used);
    if (rank != 1) {
        EXPECT_ERROR(MPI_ERR_OTHER, MPI_Barrier(used));
        EXPECT_ERROR(MPI_ERR_OTHER, MPI_Barrier(unused));
    }
    MPI_Ibarrier(WORLD, &request);
    for (int done = 0; !done; nap(0.01)) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

void aborting_rank(void) {
    MPI_Barrier(WORLD);
    if (rank == 1) nap(0.1), MPI_Abort(WORLD, 42);
    MPI_Barrier(WORLD);
    EXPECT(!"the barrier returned");
}
