/* A plain MPI program, which knows nothing of libcomm. Each argument names one of these cases. */
#ifndef TESTS_ADAPTERS_MPI_PROGRAM_H
#define TESTS_ADAPTERS_MPI_PROGRAM_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define MOST_RANKS 8

extern int rank, ranks;
extern char situation[128]; /* for the message of a failure */

_Noreturn void fail(const char* file, int line, const char* condition);
/* MPI_Wait, but it yields: MPICH's would hold its core while the rank that it waits for has none. */
void await(MPI_Request* request);
void nap(double seconds);
/* Checks that `comm` sums its ranks, each with `salt` added. */
void expect_sum(MPI_Comm comm, int salt);

void moves(void);
void uneven_moves(void);
void absolute_addresses(void);
void predefined_reductions(void);
void users_reductions(void);
void large_counts(void);
void over_two_gibibytes(void);

void many_communicators(void);
void groups_of_ranks(void);
void threads(void);
void freed_by_another_thread(void);
void first_collective_during_idup(void);
void progress(void);
void callback_in_finalize(void);
void allocated_memory(void);

void non_blocking(void);
void persistent(void);

void bad_arguments(void);
void fatal_argument(void);
void mismatch(void);
void late_rank(void);
void aborting_rank(void);

void gpu_buffers(void);

#endif
