/* Buffers in GPU memory, through whichever driver the loader finds. */
#include <dlfcn.h>

#include "program.h"

enum { count = 1 << 16 };

static void* driver;
#define CUDA(function, Arguments, ...) EXPECT(((int(*) Arguments)dlsym(driver, #function))(__VA_ARGS__) == 0)

static int host[2 * count];
static void* own_stream;

static void upload(int* buffer, int salt) {
    for (int i = 0; i < 2 * count; ++i) host[i] = i + rank + salt;
    CUDA(cuMemcpyHtoDAsync_v2, (void*, void*, size_t, void*), buffer, host, sizeof host, own_stream);
    CUDA(cuStreamSynchronize, (void*), own_stream);
}

/* On a stream that waits for no other, so that it sees a call that has returned too early. */
static void download(int* buffer) {
    CUDA(cuMemcpyDtoHAsync_v2, (void*, void*, size_t, void*), host, buffer, sizeof host, own_stream);
    CUDA(cuStreamSynchronize, (void*), own_stream);
}

static void expect_sums(int salt) {
    for (int i = 0; i < count; ++i) EXPECT(host[i] == ranks * (i + salt) + ranks * (ranks - 1) / 2);
}

static void add(void* first, void* second, int* length, MPI_Datatype* type) {
    (void)type;
    for (int i = 0; i < *length; ++i) ((int*)second)[i] += ((int*)first)[i];
}

void gpu_buffers(void) {
    void* context;
    int *in, *out;
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    expect_sum(WORLD, 0); /* before the program has chosen a GPU */
    EXPECT((driver = dlopen("libcuda.so.1", RTLD_NOW)) != NULL);
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, (void**, int), &context, 0);
    CUDA(cuCtxSetCurrent, (void*), context);
    CUDA(cuStreamCreate, (void**, unsigned), &own_stream, 1);
    CUDA(cuMemAlloc_v2, (int**, size_t), &in, sizeof host);
    CUDA(cuMemAlloc_v2, (int**, size_t), &out, sizeof host);

    /* The first goes through the host, and then the communicator has its GPUs. */
    for (int round = 0; round < 6; ++round) {
        sprintf(situation, "round %d", round);
        upload(in, round);
        int* const result = round == 2 || (round == 3 && rank == 0) ? host + count : out;
        MPI_Request request = MPI_REQUEST_NULL;
        round == 5 ? MPI_Iallreduce(in, result, count, MPI_INT, MPI_SUM, WORLD, &request)
                   : MPI_Allreduce(round == 3 && rank == 0 ? host : in, result, count, MPI_INT,
                                   round == 4 ? op : MPI_SUM, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        result == out ? download(out) : (void)memcpy(host, result, count * sizeof(int));
        expect_sums(round);
    }
    upload(in, 0);
    MPI_Bcast(in, 2 * count, MPI_INT, 1, WORLD);
    download(in);
    for (int i = 0; i < 2 * count; ++i) EXPECT(host[i] == i + 1);
    expect_sum(WORLD, 1);
    MPI_Op_free(&op);
}
