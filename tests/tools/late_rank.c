/* late_rank PATTERN RANKS LATE: a job in which one rank is late at every step, for tests of timelines. */
#include <comm/comm.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { lateness_us = 50000, count = 256 };

#define OK(call) ((call) == COMM_OK ? (void)0 : (fprintf(stderr, "%s: %s\n", #call, comm_last_error()), _exit(1)))

typedef struct {
    int rank;
    int size;
    comm_t world;
    comm_t pair;   /* ranks 0 and 1, 2 and 3, ... */
    comm_t parity; /* the even ranks, or the odd ones */
    float values[count];
} Job;

static void sum(Job* job, comm_t comm) {
    OK(comm_allreduce(job->values, job->values, count, COMM_FLOAT32, COMM_SUM, comm, NULL));
}

/* A message goes round the ranks. The late one holds it up, and only its successor waits for it directly. */
static void pass_round(Job* job, int late) {
    const int before = (job->rank + job->size - 1) % job->size;
    if (job->rank != 0) OK(comm_recv(job->values, count, COMM_FLOAT32, before, 0, job->world, NULL));
    if (job->rank == late) usleep(lateness_us);
    OK(comm_send(job->values, count, COMM_FLOAT32, (job->rank + 1) % job->size, 0, job->world, NULL));
    if (job->rank == 0) OK(comm_recv(job->values, count, COMM_FLOAT32, before, 0, job->world, NULL));
}

static void step(Job* job, const char* pattern, int late) {
    if (strcmp(pattern, "messages") == 0) {
        pass_round(job, late);
        return;
    }
    if (job->rank == late) usleep(lateness_us);
    if (strcmp(pattern, "broadcast") == 0) {
        OK(comm_broadcast(job->values, job->values, count, COMM_FLOAT32, late, job->world, NULL));
    } else if (strcmp(pattern, "reduce") == 0) {
        OK(comm_reduce(job->values, job->values, count, COMM_FLOAT32, COMM_SUM, 0, job->world, NULL));
    } else if (job->pair != NULL) {
        sum(job, job->pair);
        sum(job, job->parity);
    } else {
        sum(job, job->world);
    }
}

static void run(const char* pattern, int rank, int size, int late, const comm_unique_id_t* ids) {
    Job job = {.rank = rank, .size = size};
    char host[32];
    snprintf(host, sizeof host, "%d", 2 * rank / size);
    comm_config_t config = COMM_CONFIG_INIT;
    if (getenv("TWO_HOSTS") != NULL) config.host_id = host;
    OK(comm_init_rank(&job.world, size, &ids[0], rank, &config));
    config.name = "pair \"\x1b[2J\\";
    if (strcmp(pattern, "parts") == 0) OK(comm_split(job.world, rank / 2, 0, &job.pair, &config));
    if (strcmp(pattern, "inits") == 0) OK(comm_init_rank(&job.pair, 2, &ids[1 + rank / 2], rank % 2, &config));
    if (job.pair != NULL) OK(comm_split(job.world, rank % 2, 0, &job.parity, NULL));
    const int steps = getenv("MANY_STEPS") != NULL ? 30 : 6;
    for (int done = 0; done < steps; ++done) step(&job, pattern, late);
    if (strcmp(pattern, "hang") == 0) {
        if (rank != late) sum(&job, job.world);
        pause();
    }
    OK(comm_destroy(job.pair));
    OK(comm_destroy(job.parity));
    OK(comm_destroy(job.world));
}

int main(int argc, char** argv) {
    comm_unique_id_t ids[9];
    const int size = argc == 4 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (size < 1 || size > 16) return 2;
    int pipe_ends[2];
    if (pipe(pipe_ends) != 0) return 1;
    for (int rank = 0; rank < size; ++rank) {
        if (fork() != 0) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (read(pipe_ends[0], ids, sizeof ids) != sizeof ids) _exit(1);
        run(argv[1], rank, size, (int)strtol(argv[3], NULL, 10), ids);
        _exit(0);
    }
    for (size_t index = 0; index < sizeof ids / sizeof *ids; ++index) OK(comm_get_unique_id(&ids[index]));
    for (int rank = 0; rank < size; ++rank) {
        if (write(pipe_ends[1], ids, sizeof ids) != sizeof ids) return 1;
    }
    for (int status = 0; wait(&status) > 0;) {
        if (status != 0) return 1;
    }
    return 0;
}
