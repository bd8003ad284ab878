#include "error.hpp"

#include "process.hpp"

namespace comm::mpi {

void fail(int code, const char* cause) { throw Error(code, cause); }

void fail_in_libcomm(comm_status_t status) {
    const int code = status == COMM_ERR_MISMATCH ? err_not_same : status == COMM_ERR_ARGUMENT ? err_arg : err_other;
    fail(code, comm_last_error());
}

int current_error() noexcept {
    try {
        try {
            throw;
        } catch (const Error& error) {
            if (*error.what() != '\0') log("error", error.what());
            return error.code();
        }
    } catch (const std::bad_alloc&) {
        return err_no_mem;
    } catch (...) {
        return err_other;
    }
}

int raise(Comm comm, int code) {
    pmpi.Comm_call_errhandler(comm, code);
    return code;
}

}  // namespace comm::mpi
