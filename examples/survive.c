/* Keeps summing through the death of a rank. The rank given as the argument kills itself halfway:
 *
 *   cc survive.c -o survive $(pkg-config --cflags --libs libcomm)
 *   mpirun --enable-recovery -np 4 ./survive 2
 */
#include <comm/comm.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { steps = 20 };

static void check(comm_status_t status) {
    if (status == COMM_OK) return;
    fprintf(stderr, "%s\n", comm_last_error());
    exit(EXIT_FAILURE);
}

int main(int argc, char** argv) {
    const long victim = argc > 1 ? strtol(argv[1], NULL, 10) : -1;
    comm_t comm;
    check(comm_init(&comm, NULL));
    const int first_rank = comm_get_rank(comm);

    /* A call can succeed on some ranks and fail on others, so those that got ahead must be able to step back. */
    int64_t total_after[steps + 1] = {0};
    int64_t step = 0;
    int64_t first_step = 0; /* of the present communicator */
    while (step < steps) {
        if (first_rank == victim && step == steps / 2) raise(SIGKILL);

        const int64_t mine = first_rank + 1;
        int64_t sum = 0;
        const comm_status_t status = comm_allreduce(&mine, &sum, 1, COMM_INT64, COMM_SUM, comm, NULL);
        if (status == COMM_OK) {
            total_after[step + 1] = total_after[step] + sum;
            ++step;
            continue;
        }
        if (status != COMM_ERR_PEER_LOST && status != COMM_ERR_TIMEOUT) check(status);

        comm_t survivors;
        check(comm_shrink(comm, &survivors, NULL));
        comm_destroy(comm);
        comm = survivors;
        step = first_step += comm_get_parent_completed(comm);
        printf("rank %d goes on from step %d as rank %d of %d\n", first_rank, (int)step, comm_get_rank(comm),
               comm_get_size(comm));
    }

    printf("rank %d finished with a total of %lld\n", first_rank, (long long)total_after[steps]);
    check(comm_destroy(comm));
    return EXIT_SUCCESS;
}
