/* The lives of communicators, and what goes on beside a collective. */
#include <dirent.h>
#include <pthread.h>

#include "program.h"

static int entries_of(const char* path) {
    DIR* const folder = opendir(path);
    int count = 0;
    while (readdir(folder) != NULL) ++count;
    closedir(folder);
    return count;
}

static MPI_Comm duplicate(MPI_Comm comm) {
    MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_idup(comm, &copy, &request);
    await(&request);
    return copy;
}

void many_communicators(void) {
    static MPI_Comm alive[300];
    expect_sum(WORLD, 0);
    const int threads_before = entries_of("/proc/self/task"), descriptors_before = entries_of("/proc/self/fd");
    for (int i = 0; i < 1000; ++i) {
        MPI_Comm* const place = alive + i % LENGTH(alive);
        int from_root = rank == 0 ? i : -1;
        if (i >= LENGTH(alive)) MPI_Comm_free(place);
        expect_sum(*place = duplicate(WORLD), i);
        MPI_Bcast(&from_root, 1, MPI_INT, 0, *place);
        EXPECT(from_root == i);
    }
    for (int i = 0; i < LENGTH(alive); ++i) expect_sum(alive[i], i);
    EXPECT(entries_of("/proc/self/task") == threads_before);
    EXPECT(entries_of("/proc/self/fd") < descriptors_before + 20);
    for (int i = 0; i < LENGTH(alive); i += 2) MPI_Comm_free(alive + i); /* the rest are left to MPI_Finalize */
}

/* Each takes the handle of the one before, with other ranks or another order. */
void groups_of_ranks(void) {
    for (int round = 0; round < 2 * ranks; ++round) {
        MPI_Comm part;
        int size, all[MOST_RANKS];
        const int left_out = round % ranks, key = round < ranks ? rank : -rank;
        MPI_Comm_split(WORLD, rank == left_out, key, &part);
        MPI_Comm_size(part, &size);
        MPI_Allgather(&key, 1, MPI_INT, all, 1, MPI_INT, part);
        for (int i = 1; i < size; ++i) EXPECT(all[i - 1] < all[i] && abs(all[i]) != left_out);
        if (round == 0) {
            MPI_Comm between, merged;
            int theirs = 0;
            MPI_Intercomm_create(part, 0, WORLD, rank == 0, 0, &between);
            MPI_Allreduce(&size, &theirs, 1, MPI_INT, MPI_MAX, between);
            EXPECT(theirs == ranks - size);
            MPI_Intercomm_merge(between, rank == 0, &merged);
            expect_sum(merged, 5);
            MPI_Comm_free(&merged);
            MPI_Comm_free(&between);
        }
        MPI_Comm_free(&part);
    }
}

enum { thread_count = 4, each_thread = 5 };
static MPI_Comm of_threads[thread_count][each_thread];

/* All threads reach the first collectives of their communicators at about the same time. */
static void* use_communicators(void* argument) {
    const int thread = (int)(size_t)argument;
    for (int i = 0; i < each_thread; ++i) {
        for (int call = 0; call < 20; ++call) expect_sum(of_threads[thread][i], 1000 * thread + 100 * i + call);
        MPI_Comm_free(&of_threads[thread][i]);
    }
    return NULL;
}

void threads(void) {
    pthread_t started[thread_count];
    for (int i = 0; i < thread_count * each_thread; ++i)
        of_threads[i / each_thread][i % each_thread] = duplicate(WORLD);
    for (int i = 0; i < thread_count; ++i) {
        const size_t thread = (size_t)(i + rank) % thread_count;
        EXPECT(pthread_create(started + i, NULL, use_communicators, (void*)thread) == 0);
    }
    for (int i = 0; i < thread_count; ++i) pthread_join(started[i], NULL);
}

static void* broadcast_and_free(void* comm) {
    int value = rank == 0 ? 7 : -1;
    MPI_Bcast(&value, 1, MPI_INT, 0, *(MPI_Comm*)comm);
    EXPECT(value == 7);
    MPI_Comm_free(comm);
    return NULL;
}

/* A thread of rank 0 has freed one communicator, which the others use only after the first collective of another. */
void freed_by_another_thread(void) {
    MPI_Comm freed = duplicate(WORLD), fresh = duplicate(WORLD);
    pthread_t thread;
    MPI_Barrier(freed);
    if (rank == 0) EXPECT(pthread_create(&thread, NULL, broadcast_and_free, &freed) == 0), nap(0.1);
    expect_sum(fresh, 0);
    rank == 0 ? (void)pthread_join(thread, NULL) : (void)broadcast_and_free(&freed);
    MPI_Comm_free(&fresh);
}

/* One rank lets the duplication advance before it enters the parent's first collective. */
void first_collective_during_idup(void) {
    for (int round = 0; round < 2 * ranks; ++round) {
        MPI_Comm parent = duplicate(WORLD), copy;
        MPI_Request request;
        MPI_Comm_idup(parent, &copy, &request);
        for (int turn = 0, done; rank == round % ranks && turn < 50; ++turn, nap(1e-4))
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        expect_sum(parent, round);
        await(&request);
        expect_sum(copy, round);
        MPI_Comm_free(&copy);
        MPI_Comm_free(&parent);
    }
}

/* Rank 1's send ends only if rank 0's MPI answers it, while rank 0 makes nothing but collectives. */
void progress(void) {
    enum { length = 8 << 20 };
    char* const message = calloc(length, 1);
    for (int round = 0; round < 3; ++round) {
        MPI_Request request = MPI_REQUEST_NULL, earlier = MPI_REQUEST_NULL;
        const MPI_Comm comm = round == 1 ? duplicate(WORLD) : WORLD;
        if (round == 2) MPI_Ibcast(message, length / 2, MPI_CHAR, 1, comm, &earlier);
        if (rank == 0) MPI_Irecv(message + length / 2, length / 2, MPI_CHAR, 1, 0, WORLD, &request);
        if (rank == 1) nap(0.05), MPI_Ssend(message, length / 2, MPI_CHAR, 0, 0, WORLD);
        MPI_Barrier(comm);
        await(&request);
        await(&earlier);
    }

    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(message, 1, MPI_CHAR, 1, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Issend(message, 1, MPI_CHAR, 0, 0, WORLD, &request);
    for (int done = 0; !done; MPI_Bcast(&done, 1, MPI_INT, 1, WORLD)) {
        if (rank == 0) nap(1e-4); /* so that it never has to wait */
        if (rank == 1) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    await(&request);
    free(message);
}

static int sum_at_the_end(MPI_Comm comm, int key, void* value, void* extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    int sum = 1;
    MPI_Scan(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    EXPECT(sum == rank + 1);
    return MPI_SUCCESS;
}

void callback_in_finalize(void) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_at_the_end, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

static int is_shared_mapping(const void* address) {
    FILE* const maps = fopen("/proc/self/maps", "r");
    char line[1024], access[5] = "";
    for (size_t start = 1, end = 0; (size_t)address < start || (size_t)address >= end;) {
        EXPECT(fgets(line, sizeof line, maps) != NULL && sscanf(line, "%zx-%zx %4s", &start, &end, access) == 3);
    }
    fclose(maps);
    return access[3] == 's';
}

void allocated_memory(void) {
    enum { count = 1 << 19 };
    int *pooled, *plain;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "64");
    MPI_Alloc_mem(count * sizeof(int), MPI_INFO_NULL, &pooled);
    MPI_Alloc_mem(count * sizeof(int), info, &plain);
    EXPECT(is_shared_mapping(pooled));
    for (int i = 0; i < count; ++i) pooled[i] = i + rank;
    MPI_Allreduce(pooled, plain, count, MPI_INT, MPI_MAX, WORLD);
    for (int i = 0; i < count; ++i) EXPECT(plain[i] == i + ranks - 1);
    EXPECT(MPI_Free_mem(pooled) == MPI_SUCCESS && MPI_Free_mem(plain) == MPI_SUCCESS);
    MPI_Info_free(&info);
}
