/* steps PATTERN LATE MILLISECONDS: repeats a step until it is killed. Rank LATE sleeps before each, or all do if that
 * is -1. SIGUSR1 makes a rank begin or cease to do so, and after SIGUSR2 it makes no more calls. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#include <comm/comm.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { small = 256, large = 1 << 22 };

static float data[large];
static comm_t world;
static comm_t row;
static comm_t column;
static int rank;
static int size;

static void check(comm_status_t status) {
    if (status == COMM_OK) return;
    fprintf(stderr, "%s\n", comm_last_error());
    _exit(1);
}

static comm_status_t sum(comm_t comm, size_t count) {
    return comm_allreduce(data, data, count, COMM_FLOAT32, COMM_SUM, comm, NULL);
}

static void allreduce(void) { check(sum(world, small)); }

static void bulk(void) { check(sum(world, large)); }

static void broadcast(void) { check(comm_broadcast(data, data, small, COMM_FLOAT32, 1, world, NULL)); }

/* A token goes round the ranks, so each waits only for the one before it. */
static void chain(void) {
    if (rank == 0) check(comm_send(data, 1, COMM_FLOAT32, 1, 0, world, NULL));
    check(comm_recv(data, 1, COMM_FLOAT32, (rank + size - 1) % size, 0, world, NULL));
    if (rank != 0) check(comm_send(data, 1, COMM_FLOAT32, (rank + 1) % size, 0, world, NULL));
}

static comm_status_t poll_until_done(comm_request_t request) {
    for (int done = 0; !done;) check(comm_test(request, &done));
    return comm_wait(request);
}

/* The same, with each receive posted a step ahead. */
static void posted_ahead(comm_status_t (*await)(comm_request_t)) {
    static comm_request_t posted;
    if (posted != NULL) {
        if (rank == 0) check(comm_send(data + 1, 1, COMM_FLOAT32, 1, 0, world, NULL));
        check(await(posted));
        if (rank != 0) check(comm_send(data + 1, 1, COMM_FLOAT32, (rank + 1) % size, 0, world, NULL));
    }
    check(comm_group_start());
    check(comm_recv(data, 1, COMM_FLOAT32, (rank + size - 1) % size, 0, world, NULL));
    check(comm_group_end(&posted));
}

static void requests(void) { posted_ahead(comm_wait); }

static void polls(void) { posted_ahead(poll_until_done); }

static void rows(void) {
    if (row == NULL) check(comm_split(world, rank / 2, -rank, &row, NULL));
    check(sum(row, small));
}

/* A wait in one row is passed on to the other through the columns. */
static void grid(void) {
    rows();
    if (column == NULL) check(comm_split(world, rank % 2, -rank, &column, NULL));
    check(sum(column, small));
}

static void splits(void) {
    check(comm_split(world, 0, rank, &row, NULL));
    check(comm_destroy(row));
}

static void survive(void) {
    if (sum(world, small) == COMM_OK) return;
    comm_t broken = world;
    check(comm_shrink(broken, &world, NULL));
    comm_destroy(broken);
}

/* Rank 0 gives up, but its process stays. */
static void desert(void) {
    if (rank != 0) {
        survive();
        return;
    }
    comm_abort(world);
    puts("running");
    fflush(stdout);
    while (1) pause();
}

static const struct {
    const char* name;
    void (*step)(void);
} patterns[] = {{"allreduce", allreduce}, {"bulk", bulk},       {"broadcast", broadcast}, {"chain", chain},
                {"requests", requests},   {"polls", polls},     {"rows", rows},           {"grid", grid},
                {"splits", splits},       {"survive", survive}, {"desert", desert}};

int main(int argc, char** argv) {
    void (*step)(void) = NULL;
    for (size_t i = 0; argc == 4 && i < sizeof patterns / sizeof *patterns; ++i) {
        if (strcmp(argv[1], patterns[i].name) == 0) step = patterns[i].step;
    }
    if (step == NULL) return 2;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    check(comm_init(&world, NULL));
    rank = comm_get_rank(world);
    size = comm_get_size(world);
    const long late_rank = strtol(argv[2], NULL, 10);
    const long milliseconds = strtol(argv[3], NULL, 10);
    for (int late = late_rank == rank || late_rank == -1, first = 1;; first = 0) {
        const struct timespec delay = {0, late ? milliseconds * 1000000 : 0};
        const int received = sigtimedwait(&signals, NULL, &delay);
        if (received == SIGUSR1) late = !late;
        if (received == SIGUSR2) pause();
        step();
        if (first) puts("running");
        fflush(stdout);
    }
}
