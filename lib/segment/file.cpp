#include "lib/segment/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "lib/base/error.hpp"

namespace comm::segment {

// Sealed, since a file that shrank would kill those who map it with SIGBUS.
Descriptor File::create() {
    Descriptor file = Descriptor::from([] { return memfd_create("libcomm-segment", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
    if (!file || fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) throw system_error("make shared memory");
    lengthen_memory_file(file, window_bytes);
    return file;
}

File::File(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

// The first extent holds only the count of the others.
Offset File::allocate() {
    auto& allocated = *reinterpret_cast<std::atomic<uint64_t>*>(at(0, sizeof(uint64_t)).data());
    const Offset offset = (allocated.fetch_add(1) + 1) * extent;
    if (offset >= most_windows * window_bytes) {
        throw Error(COMM_ERR_SYSTEM, "this host's shared segment is full, at {} bytes: destroy some communicators",
                    most_windows * window_bytes);
    }
    lengthen_memory_file(descriptor_, round_up(offset + extent, window_bytes));
    return offset;
}

MutableBytes File::map(Offset offset, size_t bytes) {
    const size_t window = offset / window_bytes;
    struct stat status{};
    if (fstat(descriptor_.get(), &status) != 0) throw system_error("measure shared memory");
    if (window >= std::min(most_windows, static_cast<size_t>(status.st_size) / window_bytes) ||
        bytes > window_bytes - offset % window_bytes) {
        throw Error(COMM_ERR_SYSTEM, "it named bytes outside the host's segment");
    }
    const std::scoped_lock lock(mutex_);
    if (starts_[window] == nullptr)
        starts_[window] = windows_.emplace_back(descriptor_, window * window_bytes, window_bytes).bytes().data();
    return {starts_[window] + offset % window_bytes, bytes};
}

}  // namespace comm::segment
