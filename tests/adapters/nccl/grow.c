/* ncclCommGrow, which the toolkit's nccl.h may be too old for. */
#include "grow.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ranks.h"

/* The ids of one test's grows, on their way from the coordinator to the newcomers. */
static struct {
    atomic_int count;
    ncclUniqueId ids[8];
}* posted;

static const ncclUniqueId* post_id(ncclComm_t comm) {
    ncclUniqueId* const id = &posted->ids[posted->count];
    OK(ncclCommGetUniqueId(comm, id));
    ++posted->count;
    return id;
}

static const ncclUniqueId* await_id(int index) {
    while (posted->count <= index) usleep(1000);
    return &posted->ids[index];
}

static ncclComm_t init(ncclUniqueId id, int size, int rank) {
    ncclComm_t comm = NULL;
    OK(ncclCommInitRank(&comm, size, id, rank));
    return comm;
}

static void check_place(ncclComm_t comm, int rank, int size) {
    int found = -1;
    EXPECT(ncclCommUserRank(comm, &found) == ncclSuccess && found == rank);
    EXPECT(ncclCommCount(comm, &found) == ncclSuccess && found == size);
    EXPECT(ncclCommCuDevice(comm, &found) == ncclSuccess && (found >= 0) == (stream() != NULL));
    check_sum(comm, 1 << rank, (1 << size) - 1);
}

/* First as NCCL's header has it, then as its manual does, with a coordinator that is itself a newcomer. */
static void a_communicator_grows_again_and_again(ncclUniqueId id, int rank) {
    ncclComm_t first = rank < 2 ? init(id, 2, rank) : NULL;
    ncclComm_t second = NULL;
    ncclComm_t third = NULL;
    if (rank < 2) OK(ncclCommGrow(first, 3, rank == 1 ? post_id(first) : NULL, -1, &second, NULL));
    if (rank == 2) OK(ncclCommGrow(NULL, 3, await_id(0), 2, &second, NULL));
    if (rank < 2) check_place(first, rank, 2);
    OK(ncclCommDestroy(first));
    if (rank < 3) check_place(second, rank, 3);
    if (rank == 2) post_id(second);
    const int place = rank < 3 ? rank : 7 - rank;
    OK(ncclCommGrow(second, 5, rank < 3 ? NULL : await_id(1), rank < 3 ? -1 : place, &third, NULL));
    OK(ncclCommDestroy(second));
    check_place(third, place, 5);
    OK(ncclCommDestroy(third));
}

static void a_lost_first_rank_is_replaced(ncclUniqueId id, int process) {
    ncclComm_t shrunk = NULL;
    ncclComm_t grown = NULL;
    if (process < 3) {
        const ncclComm_t comm = init(id, 3, process);
        count_up();
        await_count(3);
        if (process == 0) return;
        EXPECT(ncclCommGrow(comm, 4, NULL, -1, &grown, NULL) == ncclRemoteError && grown == NULL);
        OK(ncclCommShrink(comm, (int[]){0}, 1, &shrunk, NULL, NCCL_SHRINK_ABORT));
        REFUSED(ncclCommGetUniqueId(comm, &id), ncclInvalidUsage, "revoked");
        OK(ncclCommAbort(comm));
    }
    const ncclUniqueId* const place = process == 1 ? post_id(shrunk) : process == 3 ? await_id(0) : NULL;
    OK(ncclCommGrow(shrunk, 3, place, process == 3 ? 2 : -1, &grown, NULL));
    check_place(grown, process - 1, 3);
    OK(ncclCommDestroy(shrunk));
    OK(ncclCommDestroy(grown));
}

/* The newcomer comes only when the members have used the parent. */
static void a_non_blocking_parent_grows_in_the_background(ncclUniqueId id, int rank) {
    ncclComm_t parent = NULL;
    ncclComm_t grown = NULL;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (rank < 2) {
        EXPECT(ncclCommInitRankConfig(&parent, 2, id, rank, &config) == ncclInProgress);
        OK(outcome(parent));
        if (rank == 1) await_count(1);
        OK(ncclCommGrow(parent, 3, rank == 0 ? post_id(parent) : NULL, -1, &grown, NULL));
        EXPECT(state_of(grown) == ncclInProgress);
        count_up();
        check_place(parent, rank, 2);
        OK(ncclCommDestroy(parent));
        count_up();
    } else {
        await_count(4);
        OK(ncclCommGrow(NULL, 3, await_id(0), 2, &grown, &config));
    }
    OK(outcome(grown));
    check_place(grown, rank, 3);
    OK(ncclCommDestroy(grown));
}

static void one_thread_grows_every_rank_in_a_group(ncclUniqueId id, int process) {
    (void)process;
    ncclComm_t parents[3] = {NULL};
    ncclComm_t grown[3];
    OK(ncclGroupStart());
    for (int rank = 0; rank < 2; ++rank) OK(ncclCommInitRank(&parents[rank], 2, id, rank));
    OK(ncclGroupEnd());
    OK(ncclCommGetUniqueId(parents[0], &id));
    OK(ncclGroupStart());
    for (int rank = 0; rank < 3; ++rank) OK(ncclCommGrow(parents[rank], 3, &id, rank < 2 ? -1 : 2, &grown[rank], NULL));
    OK(ncclGroupEnd());
    int* buffers[3];
    for (int rank = 0; rank < 3; ++rank) buffers[rank] = upload(&rank, sizeof rank);
    OK(ncclGroupStart());
    for (int rank = 0; rank < 3; ++rank) OK(ncclBcast(buffers[rank], 1, ncclInt, 2, grown[rank], stream()));
    OK(ncclGroupEnd());
    int got = 0;
    download(&got, buffers[0], sizeof got);
    EXPECT(got == 2);
    for (int rank = 0; rank < 3; ++rank) OK(ncclCommAbort(grown[rank]));
    for (int rank = 0; rank < 2; ++rank) OK(ncclCommAbort(parents[rank]));
}

/* The timeout is ten minutes, so whoever returns has been told. */
static void a_mistake_on_one_rank_fails_all_and_spares_the_parent(ncclUniqueId id, int rank) {
    ncclComm_t grown = NULL;
    if (rank == 2) {
        REFUSED(ncclCommGrow(NULL, 3, NULL, 2, &grown, NULL), ncclInvalidArgument, "uniqueId is null");
        for (int index = 0; index < 3; ++index)
            EXPECT(ncclCommGrow(NULL, 3, await_id(index), 2, &grown, NULL) == ncclRemoteError && grown == NULL);
        REFUSED(ncclCommGrow(NULL, 3, await_id(3), 3, &grown, NULL), ncclInvalidArgument, "rank is 3");
        const ncclUniqueId* const last = await_id(4);
        usleep(100000); /* so that it is likely to be the last to come, as it was the first before */
        REFUSED(ncclCommGrow(NULL, 3, last, 2, &grown, &(ncclConfig_t){0}), ncclInvalidArgument, "INITIALIZER");
        count_up();
        return;
    }
    const ncclComm_t comm = init(id, 2, rank);
    REFUSED(ncclCommGrow(comm, 3, NULL, -1, &grown, NULL), ncclInvalidUsage, "must call ncclCommGetUniqueId");
    REFUSED(ncclCommGrow(comm, 2, NULL, -1, &grown, NULL), ncclInvalidArgument, "nRanks is 2");
    for (int mistaken = 0; mistaken < 2; ++mistaken) {
        if (rank == 0) post_id(comm);
        if (rank == mistaken) REFUSED(ncclCommGrow(comm, 3, NULL, rank, &grown, NULL), ncclInvalidArgument, "be -1");
        if (rank != mistaken)
            REFUSED(ncclCommGrow(comm, 3, NULL, -1, &grown, NULL), ncclInvalidUsage, rank ? "of rank 0" : "of rank 1");
    }
    if (rank == 0) post_id(comm);
    REFUSED(ncclCommGrow(comm, 3 + rank, NULL, -1, &grown, NULL), ncclInvalidUsage, "3 on rank 0, but 4 on rank 1");
    OK(ncclCommGetUniqueId(comm, &id));
    REFUSED(ncclCommGrow(comm, 3, NULL, -1, &grown, NULL), ncclInvalidUsage, "different ids");
    for (int refused = 0; refused < 2; ++refused)
        EXPECT(ncclCommGrow(comm, 3, rank == 0 ? post_id(comm) : NULL, -1, &grown, NULL) == ncclRemoteError);
    check_place(comm, rank, 2);
    await_count(1); /* since this process's exit would tell the newcomer too */
    OK(ncclCommDestroy(comm));
}

static void a_missing_newcomer_spares_the_parent(ncclUniqueId id, int rank) {
    ncclComm_t grown = NULL;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (rank == 2) {
        OK(ncclCommGrow(NULL, 4, await_id(2), 2, &grown, &config));
        usleep(300000);
        return;
    }
    const ncclComm_t comm = init(id, 2, rank);

    /* Rank 0 aborts before rank 1 has even called. */
    if (rank == 1) await_count(1);
    OK(ncclCommGrow(comm, 3, rank == 0 ? post_id(comm) : NULL, -1, &grown, &config));
    if (rank == 1) EXPECT(outcome(grown) != ncclSuccess);
    OK(ncclCommAbort(grown));
    if (rank == 0) count_up();
    check_place(comm, rank, 2);

    setenv("COMM_TIMEOUT", "0.3s", 1);
    const ncclResult_t result = ncclCommGrow(comm, 3, rank == 0 ? post_id(comm) : NULL, -1, &grown, NULL);
    if (rank == 0) REFUSED(result, ncclTimeout, "not come");
    EXPECT(result != ncclSuccess && grown == NULL);
    check_place(comm, rank, 2);

    /* Rank 2 exits while rank 3 is awaited. Only if it had not got through by then is that a timeout. */
    setenv("COMM_TIMEOUT", "10s", 1);
    const ncclResult_t lost = ncclCommGrow(comm, 4, rank == 0 ? post_id(comm) : NULL, -1, &grown, NULL);
    EXPECT(lost == ncclRemoteError || (lost == ncclTimeout && strstr(ncclGetLastError(NULL), "ranks 2, 3") != NULL));
    check_place(comm, rank, 2);
    OK(ncclCommDestroy(comm));
}

static void run_with_ids(void (*body)(ncclUniqueId, int), int processes, const char* memory) {
    posted = mmap(NULL, sizeof *posted, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(posted != MAP_FAILED);
    run(body, processes, memory);
}

void run_grow_tests(const char* memory) {
    run_with_ids(a_communicator_grows_again_and_again, 5, memory);
    run_with_ids(a_lost_first_rank_is_replaced, 4, memory);
    run_with_ids(a_non_blocking_parent_grows_in_the_background, 3, memory);
    run_with_ids(one_thread_grows_every_rank_in_a_group, 1, memory);
    if (strcmp(memory, "host") != 0) return;
    run_with_ids(a_mistake_on_one_rank_fails_all_and_spares_the_parent, 3, memory);
    run_with_ids(a_missing_newcomer_spares_the_parent, 3, memory);
}
