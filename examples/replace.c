/* Keeps summing at full size: a rank that dies is replaced by a process that joins. The rank given as the argument
 * kills itself halfway, and the job waits there for its replacement:
 *
 *   cc replace.c -o replace $(pkg-config --cflags --libs libcomm)
 *   export COMM_JOB_FILE=$PWD/replace.job
 *   mpirun --enable-recovery -x COMM_JOB_FILE -np 4 ./replace 0 &
 *   ./replace --join
 */
#include <comm/comm.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { steps = 20 };

struct state {
    int64_t full_size;
    int64_t step;
    int64_t total;
};

static void check(comm_status_t status) {
    if (status == COMM_OK) return;
    fprintf(stderr, "%s\n", comm_last_error());
    exit(EXIT_FAILURE);
}

static void replace(comm_t* comm, comm_t successor) {
    comm_destroy(*comm);
    *comm = successor;
}

/* Begins on a new communicator, and ends with the work or with a failure. */
static comm_status_t run(comm_t* comm, struct state* state, long victim) {
    /* Rank 0 is never a newcomer. Its state also resets the ranks that got a step further before the failure. */
    struct state shared = *state;
    comm_status_t status = comm_broadcast(&shared, &shared, sizeof shared, COMM_UINT8, 0, *comm, NULL);
    if (status != COMM_OK) return status;
    *state = shared;

    const int missing = (int)state->full_size - comm_get_size(*comm);
    if (missing > 0) {
        comm_t grown;
        status = comm_grow(*comm, missing, &grown, NULL);
        if (status == COMM_OK) replace(comm, grown);
        return status;
    }
    for (; state->step < steps; ++state->step) {
        if (comm_get_rank(*comm) == victim && state->step == steps / 2) raise(SIGKILL);
        int64_t sum = comm_get_rank(*comm) + 1;
        status = comm_allreduce(&sum, &sum, 1, COMM_INT64, COMM_SUM, *comm, NULL);
        if (status != COMM_OK) return status;
        state->total += sum;
    }
    return COMM_OK;
}

int main(int argc, char** argv) {
    const int joins = argc > 1 && strcmp(argv[1], "--join") == 0;
    long victim = argc > 1 && !joins ? strtol(argv[1], NULL, 10) : -1;
    comm_t comm;
    check(joins ? comm_join(&comm, NULL) : comm_init(&comm, NULL));

    struct state state = {comm_get_size(comm), 0, 0};
    for (; state.step < steps; victim = -1) {
        const comm_status_t status = run(&comm, &state, victim);
        if (status == COMM_OK) continue;
        if (status != COMM_ERR_PEER_LOST && status != COMM_ERR_ABORTED) check(status);
        comm_t survivors;
        check(comm_shrink(comm, &survivors, NULL));
        replace(&comm, survivors);
    }

    printf("rank %d finished with a total of %lld\n", comm_get_rank(comm), (long long)state.total);
    check(comm_destroy(comm));
    return EXIT_SUCCESS;
}
