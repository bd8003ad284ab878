#include "ranks.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { most_processes = 8 };

static struct {
    atomic_int count;
    pid_t pids[most_processes];
}* shared;

/* The first process makes the id, and passes it on through a pipe. */
void run(void (*body)(ncclUniqueId, int), int processes, const char* memory) {
    int ids[2];
    EXPECT(processes <= most_processes && pipe(ids) == 0);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(shared != MAP_FAILED);
    for (int process = 0; process < processes; ++process) {
        if (fork() != 0) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        shared->pids[process] = getpid();
        if (strcmp(memory, "device") == 0) use_device();
        ncclUniqueId id;
        if (process == 0) OK(ncclGetUniqueId(&id));
        for (int peer = 1; process == 0 && peer < processes; ++peer) EXPECT(write(ids[1], &id, sizeof id) == sizeof id);
        if (process != 0) EXPECT(read(ids[0], &id, sizeof id) == sizeof id);
        body(id, process);
        _exit(EXIT_SUCCESS);
    }
    for (int status = 0; processes-- > 0;) EXPECT(wait(&status) > 0 && status == 0);
}

void count_up(void) { ++shared->count; }

void await_count(int count) {
    while (shared->count < count) usleep(1000);
}

void send_signal(int process, int signal) { EXPECT(kill(shared->pids[process], signal) == 0); }

ncclResult_t state_of(ncclComm_t comm) {
    ncclResult_t state = ncclInternalError;
    OK(ncclCommGetAsyncError(comm, &state));
    return state;
}

ncclResult_t state_after(ncclResult_t passing, ncclComm_t comm) {
    while (state_of(comm) == passing) usleep(1000);
    return state_of(comm);
}

ncclResult_t outcome(ncclComm_t comm) { return state_after(ncclInProgress, comm); }

void check_sum(ncclComm_t comm, int mine, int expected) {
    int* const buffer = upload(&mine, sizeof mine);
    OK(ncclAllReduce(buffer, buffer, 1, ncclInt, ncclSum, comm, stream()));
    download(&mine, buffer, sizeof mine);
    EXPECT(mine == expected);
}
