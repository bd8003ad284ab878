// What the adapter knows of its process, from MPI_Init on.
#pragma once

#include <string>
#include <string_view>

#include "abi.hpp"

namespace comm::mpi {

// For state that lasts as long as the process: a program may call MPI from an exit handler, after destructors have run.
template <class T>
union Immortal {
    Immortal() : value() {}
    ~Immortal() {}  // NOLINT(modernize-use-equals-default): that would be a deleted one
    T* operator->() const { return &value; }
    mutable T value;
};

struct Process {
    bool running = false;          // libcomm takes calls
    bool verbose = false;          // COMM_DEBUG asks for info
    bool any_cuda = false;         // some rank's machine has a CUDA driver
    bool thread_multiple = false;  // threads may be in MPI at once
    double timeout = -1;           // COMM_TIMEOUT in seconds, or negative for none
    int rank = 0;                  // in MPI_COMM_WORLD
    Comm private_world = {};       // a duplicate that returns its errors
};

inline const Immortal<Process> process;

// A variable as libcomm reads it: in lower case, without spaces and quotes, and empty if it is unset.
std::string setting(const char* name);

// To standard error, in the form of libcomm's own lines.
void log(std::string_view level, std::string_view text);

}  // namespace comm::mpi
