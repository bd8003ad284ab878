/* The library that comm-run preloads into every process. It cannot know which MPI a process will load, or when. So each
 * of its functions is one jump, whose target the first call finds: in the adapter for that MPI, else in the MPI itself.
 *
 * It has each function under both MPI_ and PMPI_, because the Fortran bindings call either one. It is C, so that it
 * brings no libstdc++ into a program that ships its own. */
#include "preload.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Atomic(void*) library;
static void* (*replacement)(const char* name); /* null without an adapter */

static Dl_info origin_of(const void* address) {
    Dl_info origin = {0};
    dladdr(address, &origin);
    return origin;
}

static void* already_loaded(const char* file) { return dlopen(file, RTLD_LAZY | RTLD_NOLOAD); }

struct Search {
    size_t to_skip;
    char* file;
};

static int copy_name(struct dl_phdr_info* object, size_t size, void* context) {
    (void)size;
    struct Search* const search = context;
    if (search->to_skip-- > 0) return 0;
    search->file = strdup(object->dlpi_name);
    return 1;
}

/* The definition that this library hides. RTLD_NEXT misses those that came with a dlopen, such as mpi4py's. */
static void* hidden(const char* symbol) {
    void* found = dlsym(RTLD_NEXT, symbol);
    for (size_t place = 1; found == NULL; ++place) {
        struct Search search = {place, NULL};
        dl_iterate_phdr(copy_name, &search); /* it holds a lock under which dlopen can deadlock */
        if (search.file == NULL) break;
        void* const object = already_loaded(search.file);
        free(search.file);
        if (object == NULL) continue;
        found = dlsym(object, symbol);
        if (found != NULL && origin_of(found).dli_fbase == origin_of(&library).dli_fbase) found = NULL;
        if (found == NULL) dlclose(object); /* else it must stay loaded */
    }
    return found;
}

static void warn(const char* subject, const char* cause) {
    fprintf(stderr, "libcomm warning [comm-run] MPI calls do not go to libcomm: %s%s\n", subject, cause);
}

static void load_adapter(void) {
    const char* const file = dlsym(library, "ompi_mpi_comm_world") ? "libcomm-openmpi.so"
                             : dlsym(library, "MPIR_Dup_fn")       ? "libcomm-mpich.so"
                                                                   : NULL;
    if (file == NULL) {
        warn(origin_of(dlsym(library, "PMPI_Init")).dli_fname, " has neither Open MPI's nor MPICH's binary interface");
        return;
    }
    const char* const self = origin_of(&library).dli_fname;
    const char* const slash = strrchr(self, '/');
    char* path = NULL;
    if (asprintf(&path, "%.*s%s", slash == NULL ? 0 : (int)(slash + 1 - self), self, file) < 0) {
        warn("", "out of memory");
        return;
    }
    void* const adapter = dlopen(path, RTLD_NOW);
    free(path);
    if (adapter != NULL) replacement = dlsym(adapter, "comm_mpi_replacement");
    if (replacement == NULL) warn("", dlerror());
}

/* A serial stand-in for MPI, as MUMPS and LAMMPS have, lacks the profiling interface. */
static bool find_mpi(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (library == NULL) {
        const void* const init = hidden("PMPI_Init");
        if (init == NULL) return false;
        library = already_loaded(origin_of(init).dli_fname);
    }
    pthread_once(&once, load_adapter);
    return true;
}

/* For a program that found the function only because this library has it. */
static int missing(void) {
    fputs("libcomm warning [comm-run] the program called an MPI function that none of its libraries has\n", stderr);
    return 1;
}

static void* target_of(const char* symbol) {
    const bool has_mpi = find_mpi();
    void* const next = hidden(symbol);
    if (has_mpi && replacement != NULL) {
        /* A profiler that the program is linked with keeps its place in front: it will call PMPI_. */
        const bool profiled = symbol[0] == 'M' && next != NULL && next != dlsym(library, symbol);
        if (!profiled) return replacement(strchr(symbol, '_') + 1);
    }
    return next != NULL ? next : (void*)missing;
}

void* comm_mpi_library(void) { return library; }

/* Every argument of these functions is an integer or a pointer, and so travels as one word whatever the MPI. */
#define WORDS_1(type) type a
#define WORDS_2(type) WORDS_1(type), type b
#define WORDS_3(type) WORDS_2(type), type c
#define WORDS_4(type) WORDS_3(type), type d
#define WORDS_5(type) WORDS_4(type), type e
#define WORDS_6(type) WORDS_5(type), type f
#define WORDS_7(type) WORDS_6(type), type g
#define WORDS_8(type) WORDS_7(type), type h
#define WORDS_9(type) WORDS_8(type), type i
#define WORDS_10(type) WORDS_9(type), type j

#define JUMP(symbol, words)                                                   \
    static int first_##symbol(words(intptr_t));                               \
    static int (*_Atomic target_##symbol)(words(intptr_t)) = first_##symbol;  \
    COMM_API int symbol(words(intptr_t)) { return target_##symbol(words()); } \
    static int first_##symbol(words(intptr_t)) {                              \
        target_##symbol = (int (*)(words(intptr_t)))target_of(#symbol);       \
        return target_##symbol(words());                                      \
    }
#define FUNCTION(name, arguments) JUMP(MPI_##name, WORDS_##arguments) JUMP(PMPI_##name, WORDS_##arguments)
#define COUNTED FUNCTION
#define WITH_LARGE_COUNTS(name, arguments) FUNCTION(name, arguments) FUNCTION(name##_c, arguments)
/* Open MPI 4 has persistent collectives as an extension. */
#define PERSISTENT(name, arguments) \
    WITH_LARGE_COUNTS(name, arguments) JUMP(MPIX_##name, WORDS_##arguments) JUMP(PMPIX_##name, WORDS_##arguments)

#include "functions.inc"
