/* Non-blocking and persistent collectives, long enough to be taken. */
#include "program.h"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define MPI_Allreduce_init MPIX_Allreduce_init
#define MPI_Bcast_init MPIX_Bcast_init
#endif

enum { count = 1 << 20, ways_to_wait = 9 };

static int in[MOST_RANKS * count], out[MOST_RANKS * count];

static void fill(int salt) {
    for (int i = 0; i < ranks * count; ++i) in[i] = i + rank + salt, out[i] = -1;
}

static int sum_of(int value) { return ranks * value + ranks * (ranks - 1) / 2; }

/* Completes both requests. */
static void finish(MPI_Request* two, int way) {
    int done = 0, index, indices[2], some;
    MPI_Status statuses[2];
    switch (way) {
    case 0: MPI_Wait(two, statuses), MPI_Wait(two + 1, MPI_STATUS_IGNORE); break;
    case 1: MPI_Waitall(2, two, statuses); break;
    case 2:
        while (MPI_Waitany(2, two, &index, statuses), index != MPI_UNDEFINED) ++done;
        EXPECT(done == 2);
        break;
    case 3:
        while (MPI_Waitsome(2, two, &some, indices, statuses), some != MPI_UNDEFINED) done += some;
        EXPECT(done == 2);
        break;
    case 4: await(two), await(two + 1); break;
    case 5:
        while (!done) MPI_Testall(2, two, &done, statuses);
        break;
    case 6:
        do MPI_Testany(2, two, &index, &done, statuses);
        while (!done || index != MPI_UNDEFINED);
        break;
    case 7:
        do MPI_Testsome(2, two, &some, indices, statuses);
        while (some != MPI_UNDEFINED);
        break;
    default:
        while (!done) MPI_Request_get_status(two[0], &done, statuses);
        MPI_Waitall(2, two, statuses);
    }
}

/* Every other int, on odd ranks. It is freed as soon as the call has returned. */
static MPI_Datatype spread_on_odd_ranks(void) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, 1 + rank % 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static void expect_broadcast(const int* values, int salt) {
    for (int i = 0; i < count; ++i) EXPECT(values[i * (1 + rank % 2)] == i + salt);
}

static void keep_first(void* first, void* second, int* length, MPI_Datatype* type) {
    (void)type;
    memcpy(second, first, (size_t)*length * sizeof(int));
}

void non_blocking(void) {
    MPI_Request two[2];
    for (int way = 0; way < ways_to_wait; ++way) {
        fill(way);
        MPI_Iallreduce(in, out, count, MPI_INT, MPI_SUM, WORLD, two);
        MPI_Ibarrier(WORLD, two + 1);
        expect_sum(WORLD, way);
        finish(two, way);
        EXPECT(two[0] == MPI_REQUEST_NULL && two[1] == MPI_REQUEST_NULL);
        for (int i = 0; i < count; ++i) EXPECT(out[i] == sum_of(i + way));
    }

    fill(0);
    MPI_Iallgather(in, count, MPI_INT, out, count, MPI_INT, WORLD, two);
    await(two);
    for (int i = 0; i < ranks * count; ++i) EXPECT(out[i] == i % count + i / count);
    MPI_Ialltoall(in, count, MPI_INT, out, count, MPI_INT, WORLD, two);
    await(two);
    for (int i = 0; i < ranks * count; ++i) EXPECT(out[i] == rank * count + i % count + i / count);
    MPI_Ireduce_scatter_block(in, out, count, MPI_INT, MPI_SUM, WORLD, two);
    MPI_Ireduce(in, out + count, count, MPI_INT, MPI_SUM, 1, WORLD, two + 1);
    finish(two, 1);
    for (int i = 0; i < count; ++i)
        EXPECT(out[i] == sum_of(rank * count + i) && (rank != 1 || out[count + i] == sum_of(i)));

    /* The first is passed on, since its communicator has had no blocking collective. The second outlives its own. */
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int round = 0; round < 2; ++round) {
        MPI_Datatype type = spread_on_odd_ranks();
        fill(round);
        int* const values = rank == 0 ? in : out;
        MPI_Ibcast(values, 1, type, 0, comm, two);
        MPI_Type_free(&type);
        round == 0 ? MPI_Barrier(comm) : MPI_Comm_free(&comm);
        await(two);
        expect_broadcast(values, round);
    }

    /* A thread of libcomm's might run this function, so these are passed on. */
    MPI_Op op;
    MPI_Op_create(keep_first, 0, &op);
    MPI_Iallreduce(in, out, count, MPI_INT, op, WORLD, two);
    await(two);
    MPI_Allreduce(in + 1, out, 1, MPI_INT, op, WORLD);
    EXPECT(out[0] == 2 && out[count - 1] == count);
    MPI_Op_free(&op);
}

void persistent(void) {
    MPI_Request two[2];
    MPI_Datatype type = spread_on_odd_ranks();
    static int values[2 * count];
    MPI_Allreduce_init(in, out, count, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, two);
    MPI_Bcast_init(values, 1, type, 0, WORLD, MPI_INFO_NULL, two + 1);
    MPI_Type_free(&type);
    const MPI_Request made[] = {two[0], two[1]};
    MPI_Wait(two, MPI_STATUS_IGNORE); /* it is inactive */
    for (int way = 0; way < ways_to_wait; ++way) {
        fill(way);
        if (rank == 0) memcpy(values, in, count * sizeof(int));
        if (rank == 1) {
            MPI_Start(two + 1), MPI_Start(two);
        } else {
            MPI_Startall(2, two);
        }
        finish(two, way);
        EXPECT(two[0] == made[0] && two[1] == made[1]);
        for (int i = 0; i < count; ++i) EXPECT(out[i] == sum_of(i + way));
        expect_broadcast(values, way);
    }
    MPI_Request_free(two), MPI_Request_free(two + 1);
    EXPECT(two[0] == MPI_REQUEST_NULL);

    fill(0);
    MPI_Allreduce_init(in, out, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, two);
    MPI_Start(two);
    await(two);
    EXPECT(out[0] == sum_of(0));
    MPI_Request_free(two);
}
