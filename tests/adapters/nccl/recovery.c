#include "recovery.h"

#include <dirent.h>
#include <signal.h>
#include <unistd.h>

#include "ranks.h"

#define STARTED(call) EXPECT((call) == ncclInProgress)

static ncclComm_t start_init(ncclUniqueId id, int size, int rank) {
    ncclComm_t comm = NULL;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    STARTED(ncclCommInitRankConfig(&comm, size, id, rank, &config));
    return comm;
}

/* On a stream the call is only queued, and its failure comes later. */
static ncclResult_t failure_of_a_sum(ncclComm_t comm) {
    int* const buffer = upload(&(int){1}, sizeof(int));
    const ncclResult_t result = ncclAllReduce(buffer, buffer, 1, ncclInt, ncclSum, comm, stream());
    return result != ncclSuccess ? result : state_after(ncclSuccess, comm);
}

static int entries_of(const char* path) {
    DIR* const folder = opendir(path);
    int entries = 0;
    while (readdir(folder) != NULL) ++entries;
    closedir(folder);
    return entries;
}

/* Rank 1 makes each call only when rank 0's has returned. */
static void a_non_blocking_communicator_waits_for_nobody(ncclUniqueId id, int rank) {
    ncclComm_t part = NULL;
    if (rank == 1) await_count(1);
    const ncclComm_t comm = start_init(id, 2, rank);
    if (rank == 0) {
        EXPECT(state_of(comm) == ncclInProgress);
        REFUSED(ncclBcast(NULL, 0, ncclInt, 0, comm, stream()), ncclInvalidArgument, "still in progress");
        count_up();
    }
    OK(outcome(comm));
    check_sum(comm, rank + 1, 3);

    if (rank == 1) await_count(2);
    STARTED(ncclCommSplit(comm, 0, -rank, &part, NULL));
    if (rank == 0) {
        EXPECT(state_of(comm) == ncclInProgress && __atomic_load_n(&part, __ATOMIC_ACQUIRE) == NULL);
        count_up();
    }
    OK(outcome(comm));
    check_sum(part, rank + 1, 3);

    STARTED(ncclCommFinalize(part));
    OK(outcome(part));
    OK(ncclCommDestroy(part));
    STARTED(ncclCommFinalize(comm));
    OK(ncclCommDestroy(comm));
}

static void a_group_of_non_blocking_inits_is_in_progress(ncclUniqueId id, int process) {
    (void)process;
    ncclComm_t comms[2];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 2;
    REFUSED(ncclCommInitRankConfig(&comms[0], 2, id, 0, &config), ncclInvalidArgument, "blocking");
    config.blocking = 0;
    OK(ncclGroupStart());
    for (int rank = 0; rank < 2; ++rank) OK(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config));
    STARTED(ncclGroupEnd());
    for (int rank = 0; rank < 2; ++rank) OK(outcome(comms[rank]));
    OK(ncclGroupStart());
    for (int rank = 0; rank < 2; ++rank) OK(ncclCommFinalize(comms[rank]));
    STARTED(ncclGroupEnd());
    for (int rank = 0; rank < 2; ++rank) OK(outcome(comms[rank]));
    for (int rank = 0; rank < 2; ++rank) OK(ncclCommDestroy(comms[rank]));
}

/* Rank 2 never comes. */
static void an_abort_ends_an_init_and_leaves_nothing(ncclUniqueId id, int rank) {
    const ncclComm_t comm = start_init(id, 3, rank);
    if (rank == 1) EXPECT(outcome(comm) == ncclRemoteError);
    OK(ncclCommAbort(comm));
    if (rank == 0) return await_count(1);
    count_up();

    const int descriptors = entries_of("/proc/self/fd");
    const int threads = entries_of("/proc/self/task");
    for (int round = 0; round < 5; ++round) {
        OK(ncclGetUniqueId(&id));
        const ncclComm_t lonely = start_init(id, 2, 0);
        usleep((useconds_t)round * 3000);
        OK(ncclCommAbort(lonely));
    }
    /* An id's server stays a moment for ranks that are still starting. */
    while (entries_of("/proc/self/fd") > descriptors || entries_of("/proc/self/task") > threads) usleep(10000);
}

/* Rank 1 joins none of them. */
static void an_abort_ends_a_split_a_shrink_and_a_finalize(ncclUniqueId id, int rank) {
    ncclComm_t parts[3];
    ncclComm_t never = NULL;
    const ncclComm_t comm = start_init(id, 3, rank);
    for (int i = 0; i < 3; ++i) STARTED(ncclCommSplit(comm, 0, 0, &parts[i], NULL));
    OK(outcome(comm));
    check_sum(parts[2], 1, 3);
    count_up();
    await_count(3);
    if (rank != 0) return await_count(4);
    STARTED(ncclCommSplit(parts[0], 0, 0, &never, NULL));
    STARTED(ncclCommShrink(parts[1], (int[]){2}, 1, &never, NULL, NCCL_SHRINK_DEFAULT));
    OK(ncclBcast(upload(&rank, sizeof rank), 1, ncclInt, 0, parts[2], stream()));
    STARTED(ncclCommFinalize(parts[2]));
    for (int i = 3; i-- > 0;) {
        EXPECT(state_of(parts[i]) == ncclInProgress);
        OK(ncclCommAbort(parts[i]));
    }
    EXPECT(never == NULL);
    count_up();
}

/* As vLLM ends. Each round has its own communicator, and some rank is slower. */
static void an_abort_after_the_last_call_fails_nobody(ncclUniqueId id, int rank) {
    enum { length = 100000 };
    static int values[length];
    ncclComm_t world;
    OK(ncclCommInitRank(&world, 3, id, rank));
    for (int round = 0; round < 6; ++round) {
        ncclComm_t comm;
        OK(ncclCommSplit(world, 0, 0, &comm, NULL));
        for (int i = 0; i < length; ++i) values[i] = rank + 1;
        int* const buffer = upload(values, sizeof values);
        const size_t count = round < 3 ? 1 : length;
        OK(ncclAllReduce(buffer, buffer, count, ncclInt, ncclSum, comm, stream()));
        if (rank == round % 3) usleep(30000);
        OK(ncclReduce(buffer, buffer, count, ncclInt, ncclSum, round % 3, comm, stream()));
        download(values, buffer, sizeof values);
        if (rank == round % 3) EXPECT(values[0] == 18 && values[count - 1] == 18);
        OK(state_of(comm));
        OK(ncclCommAbort(comm));
    }
    check_sum(world, 1, 3);
    count_up();
    await_count(3);
    if (rank != 1) REFUSED(failure_of_a_sum(world), ncclRemoteError, "rank 1 (");
    OK(ncclCommAbort(world));
}

static void a_shrink_leaves_the_parent_usable(ncclUniqueId id, int rank) {
    ncclComm_t comm;
    ncclComm_t survivors = NULL;
    OK(ncclCommInitRank(&comm, 3, id, rank));
    REFUSED(ncclCommShrink(comm, &rank, 1, &survivors, NULL, NCCL_SHRINK_ABORT), ncclInvalidArgument, "the caller");
    REFUSED(ncclCommShrink(comm, (int[]){3}, 1, &survivors, NULL, NCCL_SHRINK_ABORT), ncclInvalidArgument, "no rank");
    REFUSED(ncclCommShrink(comm, (int[]){1}, 0, &survivors, NULL, 0), ncclInvalidArgument, "excludeRanksCount");
    if (rank != 1) {
        int new_rank = -1;
        OK(ncclCommShrink(comm, (int[]){1}, 1, &survivors, NULL, NCCL_SHRINK_DEFAULT));
        EXPECT(ncclCommUserRank(survivors, &new_rank) == ncclSuccess && new_rank == rank / 2);
        check_sum(survivors, rank + 1, 4);
    }
    check_sum(comm, rank + 1, 6);
    OK(ncclCommDestroy(survivors));
    OK(ncclCommDestroy(comm));
}

/* Rank 0 exits without a word, and rank 2 is frozen. PyTorch requires the parent's state to be success afterwards. */
static void shrink_past_the_dead_and_frozen(ncclUniqueId id, int rank, int flags) {
    ncclComm_t survivors = NULL;
    const ncclComm_t comm = start_init(id, 4, rank);
    OK(outcome(comm));
    count_up();
    await_count(4);
    if (rank == 1) send_signal(2, SIGSTOP);
    if (rank == 1) count_up();
    await_count(rank == 2 ? 7 : 5);
    if (rank % 2 == 0) return;
    if (flags == NCCL_SHRINK_ABORT) REFUSED(failure_of_a_sum(comm), ncclRemoteError, "rank 0 (");
    STARTED(ncclCommShrink(comm, (int[]){2, 0}, 2, &survivors, NULL, flags));
    OK(outcome(comm));
    check_sum(survivors, rank, 4);
    OK(ncclCommAbort(comm));
    count_up();
    await_count(7);
    if (rank == 1) send_signal(2, SIGCONT);
    OK(ncclCommDestroy(survivors));
}

static void a_shrink_waits_for_no_excluded_rank(ncclUniqueId id, int rank) {
    shrink_past_the_dead_and_frozen(id, rank, NCCL_SHRINK_DEFAULT);
}

static void nor_does_one_that_aborts(ncclUniqueId id, int rank) {
    shrink_past_the_dead_and_frozen(id, rank, NCCL_SHRINK_ABORT);
}

/* On a stream, ranks 0 and 1 have a call in flight that rank 2 never makes. */
static void a_revoked_communicator_can_be_shrunk_and_split(ncclUniqueId id, int rank) {
    ncclComm_t comm;
    ncclComm_t part = NULL;
    ncclComm_t survivors = NULL;
    int* const buffer = upload(&rank, sizeof rank);
    OK(ncclCommInitRank(&comm, 3, id, rank));
    check_sum(comm, 1, 3);
    if (stream() != NULL && rank != 2) OK(ncclAllReduce(buffer, buffer, 1, ncclInt, ncclSum, comm, stream()));
    count_up();
    await_count(3);
    REFUSED(ncclCommRevoke(comm, 1), ncclInvalidArgument, "revokeFlags");
    OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    download(&(int){0}, buffer, sizeof(int));
    OK(state_of(comm));
    REFUSED(ncclBcast(buffer, 1, ncclInt, 0, comm, stream()), ncclInvalidUsage, "revoked");
    REFUSED(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT), ncclInvalidArgument, "already");
    REFUSED(ncclCommFinalize(comm), ncclInvalidArgument, "revoked");
    OK(ncclCommSplit(comm, rank % 2, 0, &part, NULL));
    check_sum(part, rank + 1, rank == 1 ? 2 : 4);
    if (rank != 0) {
        OK(ncclCommShrink(comm, (int[]){0}, 1, &survivors, NULL, NCCL_SHRINK_DEFAULT));
        check_sum(survivors, rank, 3);
    }
    OK(ncclCommDestroy(survivors));
    OK(ncclCommDestroy(part));
    OK(ncclCommDestroy(comm));
}

void run_recovery_tests(const char* memory) {
    run(a_non_blocking_communicator_waits_for_nobody, 2, memory);
    run(a_group_of_non_blocking_inits_is_in_progress, 1, memory);
    run(an_abort_ends_an_init_and_leaves_nothing, 2, memory);
    run(an_abort_ends_a_split_a_shrink_and_a_finalize, 3, memory);
    run(an_abort_after_the_last_call_fails_nobody, 3, memory);
    run(a_shrink_leaves_the_parent_usable, 3, memory);
    run(a_shrink_waits_for_no_excluded_rank, 4, memory);
    run(nor_does_one_that_aborts, 4, memory);
    run(a_revoked_communicator_can_be_shrunk_and_split, 3, memory);
}
