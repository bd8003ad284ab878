/* A program written for NCCL, and compiled against NVIDIA's header. Its ranks are forked processes.
 * `program host` passes pointers from malloc, and `program device` those of the CUDA driver that it finds.
 * `program full` is for a GPU on which cuMemAlloc fails. */
#include <nccl.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ranks.h"
#include "recovery.h"

enum { ranks = 3, count = 1001, all = ranks * count };

static int value_of(int rank, int index) { return (rank + 1) * 10000 + index; }
static int sum_at(int index) { return 60000 + 3 * index; }

static int* input_of(int rank) {
    int values[all];
    for (int i = 0; i < all; ++i) values[i] = value_of(rank, i);
    return upload(values, sizeof values);
}

/* The first `length` elements of `buffer` are `expected`, in which `i` is the index. */
#define HOLDS(buffer, length, expected)                                  \
    do {                                                                 \
        int got[all];                                                    \
        download(got, buffer, sizeof(int) * (length));                   \
        for (int i = 0; i < (length); ++i) EXPECT(got[i] == (expected)); \
    } while (0)

static void collectives_give_the_right_results(ncclComm_t comm, int rank) {
    int* const send = input_of(rank);
    int* const recv = input_of(-1);
    OK(ncclAllReduce(send, recv, all, ncclInt, ncclSum, comm, stream()));
    HOLDS(recv, all, sum_at(i));
    OK(pncclReduceScatter(send, recv, count, ncclInt, ncclSum, comm, stream()));
    HOLDS(recv, count, sum_at(rank * count + i));
    OK(ncclReduce(send, rank == 1 ? recv : NULL, all, ncclInt, ncclMin, 1, comm, stream()));
    if (rank == 1) HOLDS(recv, all, value_of(0, i));
    OK(ncclBroadcast(send, recv, all, ncclInt, 2, comm, stream()));
    HOLDS(recv, all, value_of(2, i));
    OK(ncclAllGather(send, recv, count, ncclInt, comm, stream()));
    HOLDS(recv, all, value_of(i / count, i % count));
    OK(ncclScatter(send, recv, count, ncclInt, 1, comm, stream()));
    HOLDS(recv, count, value_of(1, rank * count + i));
    OK(ncclGather(send, recv, count, ncclInt, 2, comm, stream()));
    if (rank == 2) HOLDS(recv, all, value_of(i / count, i % count));
    OK(ncclAlltoAll(send, recv, count, ncclInt, comm, stream()));
    HOLDS(recv, all, value_of(i / count, rank * count + i % count));
    OK(ncclAlltoAll(recv, recv, count, ncclInt, comm, stream()));
    HOLDS(recv, all, value_of(rank, i));
    OK(ncclBcast(recv, all, ncclInt, 1, comm, stream()));
    HOLDS(recv, all, value_of(1, i));
}

static void types_and_operations_have_their_numbers(ncclComm_t comm, int rank) {
    /* The bits of -2, 1 and 4, which the ranks bring, and of their sum, product, maximum, minimum and average. */
    static const struct {
        ncclDataType_t type;
        uint64_t bits[ranks + ncclNumOps];
    } cases[] = {
        {ncclInt8, {0xfe, 1, 4, 3, 0xf8, 4, 0xfe, 1}},
        {ncclUint8, {0xfe, 1, 4, 3, 0xf8, 0xfe, 1, 1}},
        {ncclInt32, {-2U, 1, 4, 3, -8U, 4, -2U, 1}},
        {ncclUint32, {-2U, 1, 4, 3, -8U, -2U, 1, 1}},
        {ncclInt64, {-2ULL, 1, 4, 3, -8ULL, 4, -2ULL, 1}},
        {ncclUint64, {-2ULL, 1, 4, 3, -8ULL, -2ULL, 1, 1}},
        {ncclHalf, {0xc000, 0x3c00, 0x4400, 0x4200, 0xc800, 0x4400, 0xc000, 0x3c00}},
        {ncclBfloat16, {0xc000, 0x3f80, 0x4080, 0x4040, 0xc100, 0x4080, 0xc000, 0x3f80}},
        {ncclFloat, {0xc0000000, 0x3f800000, 0x40800000, 0x40400000, 0xc1000000, 0x40800000, 0xc0000000, 0x3f800000}},
        {ncclDouble,
         {0xc000ULL << 48, 0x3ff0ULL << 48, 0x4010ULL << 48, 0x4008ULL << 48, 0xc020ULL << 48, 0x4010ULL << 48,
          0xc000ULL << 48, 0x3ff0ULL << 48}},
        {ncclFloat8e4m3, {0xc0, 0x38, 0x48, 0x44, 0xd0, 0x48, 0xc0, 0x38}},
        {ncclFloat8e5m2, {0xc0, 0x3c, 0x44, 0x42, 0xc8, 0x44, 0xc0, 0x3c}},
    };
    static const ncclRedOp_t operations[ncclNumOps] = {ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg};
    _Static_assert(sizeof cases / sizeof *cases == ncclNumTypes, "a type is missing");
    for (int type = 0; type < ncclNumTypes; ++type) {
        for (int op = 0; op < ncclNumOps; ++op) {
            uint64_t bits = cases[type].bits[rank];
            void* const buffer = upload(&bits, sizeof bits);
            OK(ncclAllReduce(buffer, buffer, 1, cases[type].type, operations[op], comm, stream()));
            download(&bits, buffer, sizeof bits);
            EXPECT(bits == cases[type].bits[ranks + op]);
        }
    }
}

static void each_rank_premultiplies_by_its_own_scalar(ncclComm_t comm, int rank) {
    int* const send = input_of(rank);
    int* const in_place = input_of(rank);
    int* const recv = input_of(-1);
    int* const at_root = rank == 1 ? input_of(-1) : NULL;
    int scalar = rank + 2;
    int* const later = upload(&(int){0}, sizeof(int));
    ncclRedOp_t immediate;
    ncclRedOp_t deferred;
    OK(ncclRedOpCreatePreMulSum(&immediate, &scalar, ncclInt, ncclScalarHostImmediate, comm));
    OK(ncclRedOpCreatePreMulSum(&deferred, later, ncclInt, ncclScalarDevice, comm));
    scalar = -1;
    overwrite(later, &scalar, sizeof scalar);

    OK(ncclGroupStart());
    OK(ncclReduceScatter(send, recv, count, ncclInt, immediate, comm, stream()));
    OK(ncclAllReduce(in_place, in_place, all, ncclInt, deferred, comm, stream()));
    OK(ncclReduce(send, at_root, all, ncclInt, immediate, 1, comm, stream()));
    OK(ncclRedOpDestroy(immediate, comm));
    OK(ncclGroupEnd());
    HOLDS(recv, count, 200000 + 9 * (rank * count + i));
    HOLDS(in_place, all, -sum_at(i));
    if (rank == 1) HOLDS(at_root, all, 200000 + 9 * i);
    HOLDS(send, all, value_of(rank, i));

    REFUSED(ncclAllReduce(send, recv, all, ncclFloat, deferred, comm, stream()), ncclInvalidArgument,
            "another datatype");
    REFUSED(ncclAllReduce(send, recv, all, ncclInt, immediate, comm, stream()), ncclInvalidArgument, "op is");
    OK(ncclAllReduce(send, recv, all, ncclInt, ncclSum, comm, stream()));
    HOLDS(recv, all, sum_at(i));
}

/* Longer than the pieces in which the input is multiplied, and no multiple of them. Rank 2 has no scalar. */
static void a_long_premultiplied_sum_meets_a_plain_one(ncclComm_t comm, int rank) {
    enum { block = 200003, length = ranks * block };
    static double values[length];
    for (int i = 0; i < length; ++i) values[i] = i;
    double* const send = upload(values, sizeof values);
    double* const recv = upload(values, sizeof values);
    ncclRedOp_t op = ncclSum;
    if (rank != 2) OK(ncclRedOpCreatePreMulSum(&op, &(double){0.25 + rank}, ncclDouble, ncclScalarHostImmediate, comm));
    OK(ncclAllReduce(send, recv, length, ncclDouble, op, comm, stream()));
    download(values, recv, sizeof values);
    for (int i = 0; i < length; ++i) EXPECT(values[i] == 2.5 * i);
    OK(ncclReduceScatter(send, send + rank * block, block, ncclDouble, op, comm, stream()));
    download(values, send + rank * block, sizeof(double[block]));
    for (int i = 0; i < block; ++i) EXPECT(values[i] == 2.5 * (rank * block + i));
}

static void a_scalar_may_be_the_result_of_the_call_before(ncclComm_t comm) {
    uint16_t bits[] = {0x3f80, 0x4000, 0xc000}; /* 1, 2 and -2 */
    uint16_t* const buffer = upload(bits, sizeof bits);
    ncclRedOp_t op;
    OK(ncclRedOpCreatePreMulSum(&op, buffer, ncclBfloat16, ncclScalarDevice, comm));
    OK(ncclAllReduce(buffer, buffer, 1, ncclBfloat16, ncclSum, comm, stream()));
    OK(ncclAllReduce(buffer + 1, buffer + 1, 2, ncclBfloat16, op, comm, stream()));
    download(bits, buffer, sizeof bits);
    EXPECT(bits[0] == 0x4040 && bits[1] == 0x4190 && bits[2] == 0xc190); /* 3, 18 and -18 */
}

static void a_graph_is_replayed_between_other_calls(ncclComm_t comm, int rank) {
    int* const sum = input_of(rank);
    int* const from_left = input_of(-1);
    int* const scalar = upload(&(int){1}, sizeof(int));
    ncclRedOp_t op;
    OK(ncclRedOpCreatePreMulSum(&op, scalar, ncclInt, ncclScalarDevice, comm));
    begin_capture();
    OK(ncclAllReduce(sum, sum, all, ncclInt, op, comm, stream()));
    OK(ncclGroupStart());
    OK(ncclSend(sum, all, ncclInt, (rank + 1) % ranks, comm, stream()));
    OK(ncclRecv(from_left, all, ncclInt, (rank + ranks - 1) % ranks, comm, stream()));
    OK(ncclGroupEnd());
    cudaGraphExec_t graph = end_capture();
    OK(ncclRedOpDestroy(op, comm));
    HOLDS(sum, all, value_of(rank, i));

    replay(graph);
    OK(ncclAllReduce(sum, sum, all, ncclInt, ncclSum, comm, stream()));
    overwrite(scalar, &(int){-2}, sizeof(int));
    replay(graph);
    HOLDS(from_left, all, -2 * ranks * ranks * sum_at(i));
}

static void a_group_spans_a_communicator_and_its_part(ncclComm_t comm, int rank) {
    ncclComm_t part = comm;
    OK(ncclCommSplit(comm, rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &part, NULL));
    EXPECT((part == NULL) == (rank == 1));
    int* const send = input_of(rank);
    int* const from_left = input_of(-1);
    int* const from_part = input_of(-1);
    OK(ncclGroupStart());
    OK(ncclRecv(from_left, all, ncclInt, (rank + ranks - 1) % ranks, comm, stream()));
    OK(ncclGroupStart());
    if (part != NULL) OK(ncclBroadcast(send, from_part, all, ncclInt, 0, part, stream()));
    OK(ncclGroupEnd());
    OK(ncclSend(send, all, ncclInt, (rank + 1) % ranks, comm, stream()));
    OK(ncclGroupEnd());
    HOLDS(from_left, all, value_of((rank + ranks - 1) % ranks, i));
    if (part != NULL) HOLDS(from_part, all, value_of(2, i));
    OK(ncclCommDestroy(part));
}

static void a_group_makes_and_ends_parts_in_order(ncclComm_t comm, int rank) {
    ncclComm_t parts[ranks];
    OK(ncclGroupStart());
    for (int i = 0; i < ranks; ++i) OK(ncclCommSplit(comm, rank == i, 0, &parts[i], NULL));
    OK(ncclGroupEnd());
    OK(ncclGroupStart());
    for (int i = 0, size = 0; i < ranks; ++i) {
        EXPECT(ncclCommCount(parts[i], &size) == ncclSuccess && size == (rank == i ? 1 : ranks - 1));
        OK(ncclCommFinalize(parts[i]));
        OK(ncclCommDestroy(parts[i]));
    }
    OK(ncclGroupEnd());
}

/* Rank 1 makes the call only when rank 0 has told it, on another communicator, that its own has returned. */
static void an_empty_call_on_the_default_stream_does_not_block(ncclUniqueId id, int rank) {
    ncclComm_t comms[2];
    char word = 0;
    OK(ncclCommInitRank(&comms[0], 2, id, rank));
    OK(ncclCommSplit(comms[0], 0, 0, &comms[1], NULL));
    if (rank == 1) OK(ncclRecv(&word, 1, ncclChar, 0, comms[1], NULL));
    OK(ncclAllReduce(NULL, NULL, 0, ncclInt, ncclSum, comms[0], NULL));
    if (rank == 0) OK(ncclSend(&word, 1, ncclChar, 1, comms[1], NULL));
    for (int i = 0; i < 2; ++i) OK(ncclCommDestroy(comms[i]));
}

static void a_full_gpu_is_not_taken_for_none(ncclUniqueId id, int rank) {
    ncclComm_t comm;
    void* buffer;
    REFUSED(ncclMemAlloc(&buffer, 1), ncclUnhandledCudaError, "cuMemAlloc");
    REFUSED(ncclCommInitRank(&comm, 1, id, rank), ncclUnhandledCudaError, "cuMemAlloc");
}

static void allocated_and_registered_buffers_work(ncclComm_t comm, int rank) {
    int* const send = input_of(rank);
    void* recv = NULL;
    void* handles[3];
    ncclWindow_t window = (ncclWindow_t)handles;
    OK(ncclMemAlloc(&recv, sizeof(int[all])));
    OK(ncclCommRegister(comm, recv, sizeof(int[all]), &handles[0]));
    OK(ncclCommRegister(comm, send, sizeof(int[all]), &handles[1]));
    OK(ncclCommRegister(comm, send, sizeof(int[count]), &handles[2]));
    OK(ncclCommWindowRegister(comm, recv, sizeof(int[all]), &window, NCCL_WIN_COLL_SYMMETRIC));
    EXPECT(window == NULL);
    OK(ncclAllReduce(send, recv, all, ncclInt, ncclSum, comm, stream()));
    HOLDS(recv, all, sum_at(i));
    for (int i = 0; i < 3; ++i) OK(ncclCommDeregister(comm, handles[i]));
    REFUSED(ncclCommDeregister(comm, handles[1]), ncclInvalidUsage, "not registered");
    OK(ncclCommWindowDeregister(comm, window));
    OK(ncclMemFree(recv));
}

static void mistakes_are_refused_in_words(ncclComm_t comm) {
    ncclComm_t other;
    ncclConfig_t blank = {0};
    REFUSED(ncclAllReduce(NULL, NULL, 1, ncclInt, ncclSum, NULL, stream()), ncclInvalidArgument, "comm is null");
    REFUSED(ncclAllGather(NULL, NULL, 0, ncclNumTypes, comm, stream()), ncclInvalidArgument, "datatype is 12");
    REFUSED(ncclBcast(NULL, 0, ncclInt, ranks, comm, stream()), ncclInvalidArgument, "root is 3");
    REFUSED(ncclCommSplit(comm, 0, 0, &other, &blank), ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER");
    OK(ncclGroupStart());
    REFUSED(ncclSend(NULL, 0, ncclInt, ranks, comm, stream()), ncclInvalidArgument, "peer is 3");
    REFUSED(ncclGroupEnd(), ncclInvalidArgument, "peer is 3");
    OK(ncclGroupStart());
    REFUSED(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "not supported");
    REFUSED(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupStart");
    EXPECT(strstr(ncclGetErrorString(ncclInvalidArgument), "invalid argument") != NULL);
}

static void a_training_job(ncclUniqueId id, int rank) {
    ncclComm_t comm;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    OK(ncclCommInitRankConfig(&comm, ranks, id, rank, &config));
    int answer = 0;
    EXPECT(ncclGetVersion(&answer) == ncclSuccess && answer / 100 == 232);
    EXPECT(ncclCommCount(comm, &answer) == ncclSuccess && answer == ranks);
    EXPECT(ncclCommUserRank(comm, &answer) == ncclSuccess && answer == rank);
    EXPECT(ncclCommCuDevice(comm, &answer) == ncclSuccess && answer == (stream() != NULL ? 0 : -1));
    collectives_give_the_right_results(comm, rank);
    types_and_operations_have_their_numbers(comm, rank);
    mistakes_are_refused_in_words(comm);
    each_rank_premultiplies_by_its_own_scalar(comm, rank);
    a_long_premultiplied_sum_meets_a_plain_one(comm, rank);
    a_scalar_may_be_the_result_of_the_call_before(comm);
    if (stream() != NULL) a_graph_is_replayed_between_other_calls(comm, rank);
    a_group_spans_a_communicator_and_its_part(comm, rank);
    a_group_makes_and_ends_parts_in_order(comm, rank);
    allocated_and_registered_buffers_work(comm, rank);
    ncclResult_t state = ncclInProgress;
    OK(ncclCommFinalize(comm));
    EXPECT(ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclSuccess);
    REFUSED(ncclBcast(NULL, 0, ncclInt, 0, comm, stream()), ncclInvalidUsage, "finalized");
    OK(ncclCommDestroy(comm));
}

static void a_lone_rank_premultiplies(ncclUniqueId id, int rank) {
    ncclComm_t comm;
    ncclRedOp_t op;
    int* const send = input_of(rank);
    int* const recv = input_of(-1);
    OK(ncclCommInitRank(&comm, 1, id, rank));
    OK(ncclRedOpCreatePreMulSum(&op, &(int){3}, ncclInt, ncclScalarHostImmediate, comm));
    OK(ncclAllReduce(send, recv, all, ncclInt, op, comm, stream()));
    OK(ncclAlltoAll(recv, recv, all, ncclInt, comm, stream()));
    HOLDS(recv, all, 3 * value_of(rank, i));
    OK(ncclCommDestroy(comm));
}

/* A broadcast comes last, after which its root has not heard from the others, and they are not yet in their destroy. */
static void sum_and_destroy(ncclComm_t* comms) {
    int* buffers[ranks];
    for (int rank = 0; rank < ranks; ++rank) buffers[rank] = input_of(rank);
    OK(ncclGroupStart());
    for (int rank = 0; rank < ranks; ++rank) {
        OK(ncclAllReduce(buffers[rank], buffers[rank], all, ncclInt, ncclSum, comms[rank], stream()));
    }
    OK(ncclGroupEnd());
    OK(ncclGroupStart());
    for (int rank = 0; rank < ranks; ++rank) OK(ncclBcast(buffers[rank], all, ncclInt, 0, comms[rank], stream()));
    OK(ncclGroupEnd());
    for (int rank = 0; rank < ranks; ++rank) HOLDS(buffers[rank], all, sum_at(i));
    for (int rank = 0; rank < ranks; ++rank) OK(ncclCommDestroy(comms[rank]));
}

static void one_thread_drives_every_rank(ncclUniqueId id, int process) {
    (void)process;
    ncclComm_t comms[ranks];
    ncclComm_t parts[ranks];
    OK(ncclCommInitAll(comms, ranks, stream() != NULL ? (int[ranks]){0} : NULL));
    sum_and_destroy(comms);
    OK(ncclGroupStart());
    for (int rank = 0; rank < ranks; ++rank) {
        ncclComm_t made = NULL;
        OK(ncclCommInitRank(&made, ranks, id, rank));
        comms[rank] = made;
    }
    OK(ncclGroupEnd());
    OK(ncclGroupStart());
    for (int rank = 0; rank < ranks; ++rank) OK(ncclCommSplit(comms[rank], 0, 0, &parts[rank], NULL));
    OK(ncclGroupEnd());
    sum_and_destroy(parts);
    sum_and_destroy(comms);
}

/* As a framework's watchdog does. Rank 1 tells it, on another communicator, that the call has begun. */
static void* abort_when_told(void* communicators) {
    ncclComm_t* const comms = communicators;
    char word = 0;
    OK(ncclRecv(&word, 1, ncclChar, 1, comms[1], NULL));
    OK(ncclCommAbort(comms[0]));
    return NULL;
}

static void an_abort_frees_a_blocked_call_and_reaches_the_peer(ncclUniqueId id, int rank) {
    ncclComm_t comms[2];
    OK(ncclCommInitRankScalable(&comms[0], 2, rank, 1, &id, NULL));
    OK(ncclCommSplit(comms[0], 0, 0, &comms[1], NULL));
    int* const buffer = input_of(rank);
    if (rank == 0) {
        pthread_t watchdog;
        EXPECT(pthread_create(&watchdog, NULL, abort_when_told, comms) == 0);
        OK(ncclGroupStart());
        OK(ncclSend(buffer, 1, ncclInt, 1, comms[0], stream()));
        OK(ncclRecv(buffer + 1, 1, ncclInt, 1, comms[0], stream()));
        const ncclResult_t result = ncclGroupEnd();
        EXPECT(result == ncclRemoteError || (stream() != NULL && result == ncclSuccess));
        HOLDS(buffer, 1, value_of(0, i));
        EXPECT(pthread_join(watchdog, NULL) == 0);
    } else {
        OK(ncclRecv(buffer, 1, ncclInt, 0, comms[0], stream()));
        HOLDS(buffer, 1, value_of(0, i));
        OK(ncclSend("!", 1, ncclChar, 0, comms[1], NULL));
        ncclResult_t state = ncclSuccess;
        for (; state == ncclSuccess; usleep(1000)) OK(ncclCommGetAsyncError(comms[0], &state));
        REFUSED(state, ncclRemoteError, "rank 0");
        OK(ncclCommAbort(comms[0]));
    }
    OK(ncclCommDestroy(comms[1]));
}

static void errors_give_the_name_from_the_config(ncclUniqueId id, int rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm;
    ncclComm_t part;
    config.commName = "world";
    OK(ncclCommInitRankConfig(&comm, 1, id, rank, &config));
    config.commName = "tensor";
    OK(ncclCommSplit(comm, 0, 0, &part, &config));
    REFUSED(ncclSend(NULL, 0, ncclInt, 1, comm, stream()), ncclInvalidArgument, "communicator \"world\"");
    REFUSED(ncclSend(NULL, 0, ncclInt, 1, part, stream()), ncclInvalidArgument, "communicator \"tensor\"");
    OK(ncclCommDestroy(part));
    OK(ncclCommDestroy(comm));
}

/* The open group holds the communicator, as a call on another thread would. */
static void a_forked_child_is_refused_and_may_destroy(ncclUniqueId id, int rank) {
    ncclComm_t comm;
    int value = 0;
    OK(ncclCommInitRank(&comm, 1, id, rank));
    OK(ncclGroupStart());
    OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL));
    if (fork() == 0) {
        alarm(120);
        REFUSED(ncclGroupEnd(), ncclInvalidUsage, "has no ncclGroupStart");
        REFUSED(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL), ncclInvalidArgument, "forked");
        OK(ncclCommDestroy(comm));
        _exit(EXIT_SUCCESS);
    }
    int status = 0;
    EXPECT(wait(&status) > 0 && status == 0);
    OK(ncclGroupEnd());
    OK(ncclCommDestroy(comm));
}

/* If each cost as much as there are others, this would outlast the test's timeout. */
static void many_operations_and_registrations_can_live_at_once(ncclUniqueId id, int rank) {
    enum { many = 100000 };
    static ncclRedOp_t operations[many];
    static void* handles[many];
    static int values[many];
    ncclComm_t comm;
    OK(ncclCommInitRank(&comm, 1, id, rank));
    for (int i = 0; i < many; ++i) {
        OK(ncclRedOpCreatePreMulSum(&operations[i], &values[i], ncclInt, ncclScalarHostImmediate, comm));
        OK(ncclCommRegister(comm, &values[i], sizeof(int), &handles[i]));
    }
    for (int i = many; i-- > 0;) {
        OK(ncclRedOpDestroy(operations[i], comm));
        OK(ncclCommDeregister(comm, handles[i]));
    }
    OK(ncclCommDestroy(comm));
}

int main(int argc, char** argv) {
    EXPECT(argc == 2);
    if (strcmp(argv[1], "full") == 0) {
        run(a_full_gpu_is_not_taken_for_none, 1, argv[1]);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "device") == 0) run(an_empty_call_on_the_default_stream_does_not_block, 2, argv[1]);
    if (strcmp(argv[1], "host") == 0) {
        run(a_forked_child_is_refused_and_may_destroy, 1, argv[1]);
        run(many_operations_and_registrations_can_live_at_once, 1, argv[1]);
    }
    run(errors_give_the_name_from_the_config, 1, argv[1]);
    run(a_training_job, ranks, argv[1]);
    run(a_lone_rank_premultiplies, 1, argv[1]);
    run(one_thread_drives_every_rank, 1, argv[1]);
    run(an_abort_frees_a_blocked_call_and_reaches_the_peer, 2, argv[1]);
    run_recovery_tests(argv[1]);
    return EXIT_SUCCESS;
}
