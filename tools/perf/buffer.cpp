#include "tools/perf/buffer.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "tools/common/job.hpp"

namespace comm::perf {

Buffer::Buffer(Memory memory, size_t bytes, const tools::Gpu* gpu) {
    const size_t size = std::max<size_t>(bytes, 1);
    if (gpu != nullptr) on_gpu_ = gpu->allocate(size);
    void* start = nullptr;
    if (memory == Memory::pool) {
        tools::check(comm_mem_alloc(size, COMM_HOST, &start));
        start_ = {static_cast<std::byte*>(start), [](void* pointer) { comm_mem_free(pointer); }};
        return;
    }
    if (posix_memalign(&start, static_cast<size_t>(getpagesize()), size) != 0) {
        throw std::runtime_error(fmt::format("cannot allocate a buffer of {} bytes; lower --maxbytes", size));
    }
    start_ = {static_cast<std::byte*>(start), [](void* pointer) { std::free(pointer); }};
}

}  // namespace comm::perf
