/* What the toolkit's nccl.h may be too old for. newest_test.py compiles this against the newest. */
#include <nccl.h>

#include "grow.h"
#include "ranks.h"

enum { ranks = 2 };

static void check_holds(const int* buffer, int first, int second) {
    int got[2];
    download(got, buffer, sizeof got);
    EXPECT(got[0] == first && got[1] == second);
}

static void a_config_changes_no_result(ncclComm_t comm, int rank) {
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.maxCTAs = 4;
    config.algSelection = "ring";
    config.forceAlgSelection = 0;
    const int* const send = upload((int[]){10 * rank + 1, 10 * rank + 2}, sizeof(int[2]));
    int* const recv = upload((int[]){0, 0}, sizeof(int[2]));
    OK(ncclAllReduceConfig(send, recv, 2, ncclInt, ncclSum, comm, stream(), &config));
    check_holds(recv, 12, 14);
    OK(ncclReduceConfig(send, recv, 2, ncclInt, ncclProd, 1, comm, stream(), NULL));
    check_holds(recv, rank == 1 ? 11 : 12, rank == 1 ? 24 : 14);
    OK(ncclBroadcastConfig(send, recv, 2, ncclInt, 1, comm, stream(), &config));
    check_holds(recv, 11, 12);
    OK(ncclReduceScatterConfig(send, recv, 1, ncclInt, ncclMin, comm, stream(), &config));
    check_holds(recv, 1 + rank, 12);
    OK(ncclScatterConfig(send, recv, 1, ncclInt, 1, comm, stream(), &config));
    check_holds(recv, 11 + rank, 12);
    OK(ncclAllGatherConfig(send, recv, 1, ncclInt, comm, stream(), &config));
    check_holds(recv, 1, 11);
    OK(ncclGatherConfig(send + 1, recv, 1, ncclInt, 1, comm, stream(), &config));
    check_holds(recv, 1 + rank, 11 + rank);
    OK(ncclAlltoAllConfig(recv, recv, 1, ncclInt, comm, stream(), &config));
    check_holds(recv, 1 + 10 * rank, 2 + 10 * rank);

    config.forceAlgSelection = 1;
    REFUSED(ncclAllGatherConfig(send, recv, 1, ncclInt, comm, stream(), &config), ncclInvalidUsage, "algSelection");
    config.algSelection = NULL;
    config.launchCompletionEvent = (cudaEvent_t)&config;
    REFUSED(ncclAllGatherConfig(send, recv, 1, ncclInt, comm, stream(), &config), ncclInvalidUsage, "launchCompletion");
    config.magic = 0;
    REFUSED(ncclAllGatherConfig(send, recv, 1, ncclInt, comm, stream(), &config), ncclInvalidArgument, "INITIALIZER");
}

static uint64_t statistic(ncclComm_t comm, ncclCommMemStat_t which) {
    uint64_t value = UINT64_MAX;
    OK(ncclCommMemStats(comm, which, &value));
    return value;
}

static void a_suspension_finishes_calls_and_refuses_more(ncclComm_t comm) {
    int* const buffer = upload((int[]){1, 2}, sizeof(int[2]));
    REFUSED(ncclCommResume(comm), ncclInvalidUsage, "not suspended");
    OK(ncclAllReduce(buffer, buffer, 2, ncclInt, ncclSum, comm, stream()));
    OK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    EXPECT(statistic(comm, ncclStatGpuMemSuspended) == 1 && statistic(comm, ncclStatGpuMemSuspend) == 0);
    EXPECT(statistic(comm, ncclStatGpuMemPersist) == statistic(comm, ncclStatGpuMemTotal));
    EXPECT((statistic(comm, ncclStatGpuMemTotal) > 0) == (stream() != NULL));
    REFUSED(ncclAllReduce(buffer, buffer, 2, ncclInt, ncclSum, comm, stream()), ncclInvalidUsage, "suspended");
    REFUSED(ncclCommSuspend(comm, NCCL_SUSPEND_MEM), ncclInvalidUsage, "already");
    OK(ncclCommResume(comm));
    EXPECT(statistic(comm, ncclStatGpuMemSuspended) == 0);
    OK(ncclAllReduce(buffer, buffer, 2, ncclInt, ncclSum, comm, stream()));
    check_holds(buffer, 4, 8);
}

static void a_job(ncclUniqueId id, int rank) {
    ncclComm_t comm;
    int version = 0;
    void* pointer = &version;
    EXPECT(ncclGetVersion(&version) == ncclSuccess && version == NCCL_VERSION_CODE);
    OK(ncclCommInitRank(&comm, ranks, id, rank));
    a_config_changes_no_result(comm, rank);
    a_suspension_finishes_calls_and_refuses_more(comm);
    EXPECT(ncclWinGetUserPtr(comm, NULL, &pointer) == ncclSuccess && pointer == NULL);
    REFUSED(ncclWaitSignal(0, NULL, comm, stream()), ncclInvalidUsage, "ncclWaitSignal is not supported");
    OK(ncclCommDestroy(comm));
}

static void a_missing_rank_is_a_timeout(ncclUniqueId id, int rank) {
    ncclComm_t comm;
    setenv("COMM_TIMEOUT", "0.2s", 1);
    REFUSED(ncclCommInitRank(&comm, 2, id, rank), ncclTimeout, "timed out");
    EXPECT(strstr(ncclGetErrorString(ncclTimeout), "timeout") != NULL);
}

static void the_variable_makes_init_non_blocking(ncclUniqueId id, int rank) {
    ncclComm_t comm;
    setenv("NCCL_COMM_BLOCKING", "0", 1);
    EXPECT(ncclCommInitRank(&comm, 2, id, rank) == ncclInProgress);
    OK(ncclCommAbort(comm));
}

static void parameters_have_the_variables_values(ncclUniqueId id, int rank) {
    (void)id, (void)rank;
    setenv("NCCL_IB_TC", "0xa0", 1);
    setenv("NCCL_IB_HCA", " \"mlx5_0\"", 1);
    ncclParamHandle_t handle;
    const char* text = NULL;
    const char** keys = NULL;
    char bytes[7];
    int length = 0;
    uint8_t fits = 0;
    int8_t too_narrow = 0;
    int64_t wide = 0;
    OK(ncclParamBind(&handle, "NCCL_IB_TC"));
    EXPECT(ncclParamGetU8(handle, &fits) == ncclSuccess && fits == 160);
    EXPECT(ncclParamGetI64(handle, &wide) == ncclSuccess && wide == 160);
    REFUSED(ncclParamGetI8(handle, &too_narrow), ncclInvalidArgument, "NCCL_IB_TC is 0xa0");
    OK(ncclParamBind(&handle, "NCCL_IB_HCA"));
    EXPECT(ncclParamGetStr(handle, &text) == ncclSuccess && strcmp(text, "mlx5_0") == 0);
    EXPECT(ncclParamGet(handle, bytes, 7, &length) == ncclSuccess && length == 7 && strcmp(bytes, text) == 0);
    REFUSED(ncclParamGet(handle, bytes, 6, &length), ncclInvalidArgument, "does not fit");
    REFUSED(ncclParamGetI64(handle, &wide), ncclInvalidArgument, "no number");
    EXPECT(ncclParamGetParameter("NCCL_IB_TC", &text, &length) == ncclSuccess && length == 4 && !strcmp(text, "0xa0"));
    REFUSED(ncclParamGetParameter("NCCL_PROTO", &text, &length), ncclInvalidArgument, "NCCL_PROTO");
    EXPECT(text == NULL);
    EXPECT(ncclParamGetAllParameterKeys(&keys, &length) == ncclSuccess && length > 0);
    for (int i = 0; i < length; ++i) OK(ncclParamBind(&handle, keys[i]));
    ncclParamDumpAll();
}

int main(int argc, char** argv) {
    EXPECT(argc == 2);
    ncclEncryptionConfig_t encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
    OK(ncclSetEncryption(&encryption));
    encryption.mode = NCCL_ENCRYPTION_MODE_PSK;
    REFUSED(ncclSetEncryption(&encryption), ncclInvalidUsage, "never encrypted");
    run(a_job, ranks, argv[1]);
    run(a_missing_rank_is_a_timeout, 1, argv[1]);
    run(the_variable_makes_init_non_blocking, 1, argv[1]);
    run(parameters_have_the_variables_values, 1, argv[1]);
    run_grow_tests(argv[1]);
    return EXIT_SUCCESS;
}
