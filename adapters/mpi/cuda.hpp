// The little of the CUDA driver that the adapter needs. It never initialises CUDA: only the program does.
#pragma once

#include <comm/comm.h>

#include <cstddef>

namespace comm::mpi::cuda {

// Whether this machine has a driver. If not, nothing else here may be called.
bool installed();

struct Residence {
    int device = COMM_HOST;
    bool pinned = false;  // host memory that CUDA knows

    [[nodiscard]] bool on_gpu() const { return device != COMM_HOST; }
    [[nodiscard]] bool pageable() const { return !on_gpu() && !pinned; }
    bool operator==(const Residence&) const = default;
};

Residence residence_of(const void* address);

// Both are complete on return.
void copy_to_host(void* to, const void* from, size_t bytes, int device);
void copy_to_gpu(void* to, const void* from, size_t bytes, int device);

// It waits for no other stream and holds none up, since MPI orders nothing between communicators.
class Stream {
public:
    explicit Stream(int device);
    Stream(const Stream&) = delete;
    ~Stream();
    [[nodiscard]] void* handle() const { return handle_; }

private:
    void* handle_ = nullptr;
};

}  // namespace comm::mpi::cuda
