/* A rank for real launchers to start: it prints "RANK of SIZE: SUM".
 * `sum_ranks fork` and `sum_ranks exec` make a unique id and start three ranks themselves.
 * `sum_ranks twice` makes two communicators. */
#define _POSIX_C_SOURCE 200809L
#include <comm/comm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHILDREN = 3 };

static int fail(void) {
    fprintf(stderr, "%s\n", comm_last_error());
    return 1;
}

static int sum(comm_t comm) {
    int total = comm_get_rank(comm) + 1;
    if (comm_allreduce(&total, &total, 1, COMM_INT32, COMM_SUM, comm, NULL) != COMM_OK) return fail();
    printf("%d of %d: %d\n", comm_get_rank(comm), comm_get_size(comm), total);
    fflush(stdout);
    return comm_destroy(comm) == COMM_OK ? 0 : fail();
}

static int join(const comm_unique_id_t* id, int rank) {
    comm_t comm = NULL;
    return comm_init_rank(&comm, CHILDREN, id, rank, NULL) == COMM_OK ? sum(comm) : fail();
}

static int start_children(const char* program, int exec) {
    comm_unique_id_t id;
    if (comm_get_unique_id(&id) != COMM_OK) return fail();
    for (int rank = 0; rank < CHILDREN; ++rank) {
        if (fork() != 0) continue;
        if (!exec) _exit(join(&id, rank));
        int ends[2];
        const char digit[] = {(char)('0' + rank), 0};
        if (pipe(ends) != 0 || write(ends[1], &id, sizeof id) != sizeof id || dup2(ends[0], STDIN_FILENO) < 0) _exit(1);
        execl(program, program, "join", digit, (char*)NULL);
        _exit(1);
    }
    int failed = 0;
    for (int status = 0; wait(&status) > 0;) failed |= status;
    return failed != 0;
}

static int launched(void) {
    comm_t comm = NULL;
    return comm_init(&comm, NULL) == COMM_OK ? sum(comm) : fail();
}

int main(int argc, char** argv) {
    if (argc == 2 && strcmp(argv[1], "twice") == 0) return launched() != 0 ? 1 : launched();
    if (argc == 2) return start_children(argv[0], strcmp(argv[1], "exec") == 0);
    if (argc == 3) {
        comm_unique_id_t id;
        return read(STDIN_FILENO, &id, sizeof id) == sizeof id ? join(&id, argv[2][0] - '0') : 1;
    }
    return launched();
}
