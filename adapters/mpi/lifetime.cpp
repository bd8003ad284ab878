// libcomm starts and ends with MPI.
#include "lifetime.hpp"

#include "function.hpp"
#include "job.hpp"
#include "requests.hpp"

namespace comm::mpi {
namespace {

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, the oldest last. So this runs after the program's own
// callbacks, which may make collectives, and while MPI still works.
int stop(Comm /*self*/, int /*key*/, void* /*value*/, void* /*extra*/) {
    process->running = false;
    forget_requests();
    communicators->clear();
    end_job();
    const int code = Counterpart::destroy_remaining();
    pmpi.Comm_free(&process->private_world);
    if (process->verbose) code_of([] { log("info", Function::report()); });
    if (code != success) raise(pmpi.comm_world, code);
    return success;
}

// This is the one place where all ranks are sure to be.
void start_libcomm() {
    const std::string level = setting("COMM_DEBUG");
    process->verbose = level == "info" || level == "trace";
    int key = 0;
    int size = 0;
    int threading = 0;
    check(pmpi.Query_thread(&threading));
    process->thread_multiple = threading == thread_multiple;
    check(pmpi.Comm_size(pmpi.comm_world, &size));
    check(pmpi.Comm_rank(pmpi.comm_world, &process->rank));
    check(pmpi.Comm_dup(pmpi.comm_world, &process->private_world));
    check(pmpi.Comm_set_errhandler(process->private_world, pmpi.errors_return));
    check(pmpi.Comm_create_keyval(copy_no_attribute<Comm>, stop, &key, nullptr));
    check(pmpi.Comm_set_attr(pmpi.comm_self, key, nullptr));
    if (size > 1) start_job();
    process->running = true;
    Communicator::of(pmpi.comm_world);
}

int after_init(int code) { return code != success ? code : raising(pmpi.comm_world, start_libcomm); }

}  // namespace

int init(int* count, char*** words) { return after_init(pmpi.Init(count, words)); }

int init_thread(int* count, char*** words, int required, int* provided) {
    return after_init(pmpi.Init_thread(count, words, required, provided));
}

}  // namespace comm::mpi
