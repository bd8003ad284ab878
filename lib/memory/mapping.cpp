#include "lib/memory/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/error.hpp"

namespace comm {
namespace {

// Large mappings start on a huge page, so that the kernel can back them with huge pages.
MutableBytes map(size_t bytes, int protection, int flags, int fd, size_t offset = 0) {
    const size_t slack = bytes >= huge_page ? huge_page : 0;
    void* const reserved = mmap(nullptr, bytes + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (reserved == MAP_FAILED) throw system_error(fmt::format("map {} bytes", bytes));
    const auto address = reinterpret_cast<uintptr_t>(reserved);
    const size_t before = slack > 0 ? round_up(address, slack) - address : 0;
    std::byte* const start = static_cast<std::byte*>(reserved) + before;
    if (mmap(start, bytes, protection, flags | MAP_FIXED, fd, static_cast<off_t>(offset)) == MAP_FAILED) {
        const int code = errno;
        munmap(reserved, bytes + slack);
        throw system_error(fmt::format("map {} bytes", bytes), code);
    }
    if (before > 0) munmap(reserved, before);
    if (slack > before) munmap(start + bytes, slack - before);
    return {start, bytes};
}

}  // namespace

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

Descriptor make_memory_file(const char* label, size_t bytes) {
    // The kernel would agree, and kill the process when it came to use the memory.
    if (const size_t installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page_size(); bytes > installed) {
        throw Error(COMM_ERR_SYSTEM, "cannot allocate {} bytes: this host has {} bytes of memory", bytes, installed);
    }
    Descriptor file = Descriptor::from([&] { return memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
    if (!file) throw system_error("make shared memory");
    lengthen_memory_file(file, round_up(bytes, page_size()));
    // Sealed, since a file that shrank would kill those who map it with SIGBUS.
    if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) throw system_error("make shared memory");
    return file;
}

void lengthen_memory_file(const Descriptor& file, size_t bytes) {
    // Past this limit the kernel would end the process with SIGXFSZ.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
        throw Error(COMM_ERR_SYSTEM, "cannot make {} bytes of shared memory: files are limited to {} (raise ulimit -f)",
                    bytes, limit.rlim_cur);
    }
    if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 && errno != EPERM)
        throw system_error("lengthen shared memory");
}

void prefer_huge_pages(MutableBytes bytes) {
    // MADV_COLLAPSE (Linux 6.1) works even where shared memory gets no huge pages by itself, but skips empty ranges.
    constexpr int collapse = 25;
    madvise(bytes.data(), bytes.size(), MADV_HUGEPAGE);
    // The caller may never touch all of it, so committing must not be what exhausts the host.
    if (bytes.size() / page_size() > static_cast<size_t>(sysconf(_SC_AVPHYS_PAGES)) / 4) return;
    for (size_t at = 0; at + huge_page <= bytes.size(); at += huge_page) {
        if (madvise(&bytes[at], page_size(), MADV_POPULATE_WRITE) != 0 || madvise(&bytes[at], huge_page, collapse) != 0)
            return;
    }
}

Mapping::Mapping(size_t bytes)
    : bytes_(map(round_up(bytes, page_size()), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1)) {}

Mapping::Mapping(const Descriptor& file, Access access) {
    struct stat status{};
    if (fstat(file.get(), &status) != 0) throw system_error("measure shared memory");
    const int protection = access == Access::write ? PROT_READ | PROT_WRITE : PROT_READ;
    bytes_ = map(static_cast<size_t>(status.st_size), protection, MAP_SHARED, file.get());
}

Mapping::Mapping(const Descriptor& file, size_t offset, size_t bytes)
    : bytes_(map(bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), offset)) {}

Mapping::~Mapping() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace comm
