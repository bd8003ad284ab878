/* Runs a function as the ranks of a job, each a forked process. */
#pragma once

#include <string.h>

#include "memory.h"

#define OK(call) EXPECT((call) == ncclSuccess)
#define REFUSED(call, result, words) EXPECT((call) == (result) && strstr(ncclGetLastError(NULL), words) != NULL)

/* `memory` is "device" for the CUDA driver's. */
void run(void (*body)(ncclUniqueId id, int process), int processes, const char* memory);

/* A count that the processes of one run share, so that they can wait for each other without NCCL. */
void count_up(void);
void await_count(int count);
/* Once the two have met. */
void send_signal(int process, int signal);

/* What ncclCommGetAsyncError gives: now, once that is no longer `passing`, and once it is no longer in progress. */
ncclResult_t state_of(ncclComm_t comm);
ncclResult_t state_after(ncclResult_t passing, ncclComm_t comm);
ncclResult_t outcome(ncclComm_t comm);

void check_sum(ncclComm_t comm, int mine, int expected);
