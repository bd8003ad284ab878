// A collective function of MPI that the adapter replaces, and the count of what became of its calls.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "process.hpp"

namespace comm::mpi {

class Function {
public:
    void bind(const std::string& name);

    // The MPI's own, or its form with large counts. Null if it has none.
    template <bool large>
    [[nodiscard]] void* beneath() const {
        return large ? large_beneath_ : beneath_;
    }

    // Only on demand: an atomic addition is a tenth of a short call.
    void count_taken() {
        if (process->verbose) ++taken_;
    }
    void count_passed_on() {
        if (process->verbose) ++passed_on_;
    }

    // Gives the failure of a call to the communicator's handler.
    [[nodiscard, gnu::cold, gnu::noinline]] int raise(Comm comm, int code) const;
    [[nodiscard, gnu::cold, gnu::noinline]] int raise(Comm comm, comm_status_t status) const;

    // What a call returns, or nothing if it is to be passed on.
    std::optional<int> outcome(Comm comm, bool taken, int code) {
        if (code != success) return raise(comm, code);
        if (!taken) return std::nullopt;
        count_taken();
        return success;
    }

    // The calls of all functions so far, in one sentence.
    static std::string report();

private:
    std::string_view name_;
    void* beneath_ = nullptr;
    void* large_beneath_ = nullptr;
    std::atomic<uint64_t> taken_ = 0;
    std::atomic<uint64_t> passed_on_ = 0;
};

}  // namespace comm::mpi
