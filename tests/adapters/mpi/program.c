#include "program.h"

#include <sched.h>
#include <unistd.h>

int rank, ranks;
char situation[128];

void fail(const char* file, int line, const char* condition) {
    fprintf(stderr, "%s:%d: %s is false on rank %d (%s)\n", file, line, condition, rank, situation);
    _Exit(EXIT_FAILURE);
}

void await(MPI_Request* request) {
    for (int done = 0; MPI_Test(request, &done, MPI_STATUS_IGNORE), !done;) sched_yield();
}

void nap(double seconds) { usleep((useconds_t)(seconds * 1e6)); }

void expect_sum(MPI_Comm comm, int salt) {
    int sum, size;
    MPI_Comm_rank(comm, &sum);
    MPI_Comm_size(comm, &size);
    sum += salt;
    EXPECT(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
    EXPECT(sum == size * (size - 1) / 2 + size * salt);
}

/* clang-format off */
#define CASE(name) {#name, name}
/* clang-format on */

static const struct {
    const char* name;
    void (*run)(void);
} cases[] = {
    CASE(moves),
    CASE(uneven_moves),
    CASE(absolute_addresses),
    CASE(predefined_reductions),
    CASE(users_reductions),
    CASE(large_counts),
    CASE(over_two_gibibytes),
    CASE(many_communicators),
    CASE(groups_of_ranks),
    CASE(threads),
    CASE(freed_by_another_thread),
    CASE(first_collective_during_idup),
    CASE(progress),
    CASE(callback_in_finalize),
    CASE(allocated_memory),
    CASE(non_blocking),
    CASE(persistent),
    CASE(bad_arguments),
    CASE(fatal_argument),
    CASE(mismatch),
    CASE(late_rank),
    CASE(aborting_rank),
    CASE(gpu_buffers),
};

int main(int count, char** words) {
    int provided;
    if (strcmp(words[1], "threads") == 0) {
        MPI_Init_thread(&count, &words, MPI_THREAD_MULTIPLE, &provided);
        EXPECT(provided == MPI_THREAD_MULTIPLE);
    } else {
        MPI_Init(&count, &words);
    }
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    EXPECT(ranks <= MOST_RANKS);
    for (int word = 1; word < count; ++word) {
        int found = 0;
        while (found < LENGTH(cases) && strcmp(cases[found].name, words[word]) != 0) ++found;
        EXPECT(found < LENGTH(cases));
        cases[found].run();
    }
    return MPI_Finalize();
}
