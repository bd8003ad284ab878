/* Preloaded into comm-perf, this damages rank 1's allreduce of 32-bit elements in the way that FAULT names. */
#define _GNU_SOURCE
#include <comm/comm.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_fault(const char* name) {
    const char* fault = getenv("FAULT");
    return fault && strcmp(fault, name) == 0;
}

comm_status_t comm_allreduce(const void* send, void* recv, size_t count, comm_dtype_t dtype, comm_op_t op, comm_t comm,
                             void* stream) {
    __typeof__(comm_allreduce)* const real = (__typeof__(comm_allreduce)*)dlsym(RTLD_NEXT, "comm_allreduce");
    if (comm_get_rank(comm) != 1 || count < 2) return real(send, recv, count, dtype, op, comm, stream);
    if (is_fault("exit")) _exit(7);

    uint32_t* const result = recv;
    const uint32_t last_before = result[count - 1];
    const comm_status_t status = real(send, recv, count - (size_t)is_fault("mismatch"), dtype, op, comm, stream);
    if (is_fault("last-bit")) result[count - 1] ^= 1;
    if (is_fault("unwritten")) result[count - 1] = last_before;
    if (is_fault("shifted")) memmove(result + count / 2, result, count / 2 * sizeof(*result));
    if (is_fault("input") && send != recv) *(uint32_t*)send ^= 1;
    return status;
}
