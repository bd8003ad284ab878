/* Sums a number from every rank. It runs alone, or under mpirun, srun or torchrun:
 *
 *   cc allreduce.c -o allreduce $(pkg-config --cflags --libs libcomm)
 *   mpirun -np 4 ./allreduce
 */
#include <comm/comm.h>
#include <stdio.h>
#include <stdlib.h>

static void check(comm_status_t status) {
    if (status == COMM_OK) return;
    fprintf(stderr, "%s\n", comm_last_error());
    exit(EXIT_FAILURE);
}

int main(void) {
    comm_t comm;
    check(comm_init(&comm, NULL));

    const int rank = comm_get_rank(comm);
    const float mine = (float)rank + 1;
    float sum = 0;
    check(comm_allreduce(&mine, &sum, 1, COMM_FLOAT32, COMM_SUM, comm, NULL));
    printf("rank %d of %d: the sum is %g\n", rank, comm_get_size(comm), sum);

    check(comm_destroy(comm));
    return EXIT_SUCCESS;
}
