// What the timer needs of a collective library. Each library implements it in a file of its own, chosen at link time.
// Data is float32 and reductions are sums. `share` is the count of one rank's block.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <string>

namespace bench {

[[noreturn]] void fail(const std::string& why);

using Buffer = std::unique_ptr<float[], void (*)(void*)>;

inline Buffer from_malloc(size_t count) {
    Buffer buffer(static_cast<float*>(std::malloc(count * sizeof(float))), std::free);
    if (!buffer) fail("no memory for " + std::to_string(count) + " floats");
    return buffer;
}

class Library {
public:
    virtual ~Library() = default;

    virtual void barrier() = 0;
    virtual void allreduce(float* data, size_t count) = 0;
    virtual void broadcast(float* data, size_t count, int root) = 0;
    virtual void allgather(float* send, float* recv, size_t share) = 0;
    virtual void reduce_scatter(float* send, float* recv, size_t share) = 0;
    virtual void alltoall(float* send, float* recv, size_t share) = 0;
    virtual Buffer from_pool(size_t count) { return from_malloc(count); }
};

std::unique_ptr<Library> open_library(int rank, int ranks);

}  // namespace bench
