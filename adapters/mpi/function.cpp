#include "function.hpp"

#include <map>

#include "error.hpp"

namespace comm::mpi {
namespace {

const Immortal<std::map<std::string, const Function*>> functions;

}  // namespace

void Function::bind(const std::string& name) {
    beneath_ = find_function(name);
    large_beneath_ = find_function(name + "_c");
    name_ = functions->emplace(name, this).first->first;
}

// The MPI's own last words will name only MPI_Comm_call_errhandler.
int Function::raise(Comm comm, int code) const {
    if (Errhandler handler = {}; pmpi.Comm_get_errhandler(comm, &handler) == success) {
        if (handler == pmpi.errors_are_fatal)
            code_of([&] { log("error", "MPI_" + std::string(name_) + " has failed"); });
        pmpi.Errhandler_free(&handler);
    }
    return mpi::raise(comm, code);
}

int Function::raise(Comm comm, comm_status_t status) const {
    return raise(comm, code_of([&] { check(status); }));
}

std::string Function::report() {
    const auto list = [](const std::atomic<uint64_t> Function::* counter) {
        uint64_t total = 0;
        std::string each;
        for (const auto& [name, function] : functions.value) {
            const uint64_t calls = function->*counter;
            if (calls > 0) each.append(total == 0 ? " (" : ", ").append(name).append(" ").append(std::to_string(calls));
            total += calls;
        }
        return std::to_string(total) + each + (total == 0 ? "" : ")");
    };
    return "MPI calls taken: " + list(&Function::taken_) + "; passed on: " + list(&Function::passed_on_);
}

}  // namespace comm::mpi
