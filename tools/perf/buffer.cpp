#include "tools/perf/buffer.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "tools/common/job.hpp"

namespace comm::perf {

Buffer::Buffer(Memory memory, size_t bytes, const tools::Gpu* gpu) : size_(std::max<size_t>(bytes, 1)) {
    if (gpu != nullptr) on_gpu_ = gpu->allocate(size_);
    void* start = nullptr;
    if (memory == Memory::pool) {
        tools::check(comm_mem_alloc(size_, COMM_HOST, &start));
        start_ = {static_cast<std::byte*>(start), [](void* pointer) { comm_mem_free(pointer); }};
        return;
    }
    if (posix_memalign(&start, static_cast<size_t>(getpagesize()), size_) != 0) {
        throw std::runtime_error(fmt::format("cannot allocate a buffer of {} bytes; lower --maxbytes", size_));
    }
    start_ = {static_cast<std::byte*>(start), [](void* pointer) { std::free(pointer); }};
}

void Buffer::register_memory() {
    std::byte* const address = part(0, 0).address;
    tools::check(comm_mem_register(address, size_));
    registered_ = {address, [](void* pointer) { comm_mem_deregister(pointer); }};
}

}  // namespace comm::perf
