#pragma once

#include <utility>

#include "lib/base/bytes.hpp"
#include "lib/base/descriptor.hpp"

namespace comm {

constexpr size_t huge_page = 2 * mib;

size_t page_size();

// A nameless file of a fixed size in memory. It needs no /dev/shm and vanishes with its last user.
Descriptor make_memory_file(const char* label, size_t bytes);
// For one that is sealed against shrinking, and which another process may have made longer already.
void lengthen_memory_file(const Descriptor& file, size_t bytes);

// Commits shared memory now, in huge pages, if the kernel can and plenty is free. It must start on a huge page.
void prefer_huge_pages(MutableBytes bytes);

// Owns page-aligned memory, zeroed when new.
class Mapping {
public:
    enum class Access : bool { read, write };

    Mapping() = default;
    explicit Mapping(size_t bytes);                                // private to this process
    Mapping(const Descriptor& file, Access access);                // the whole of a memory file, shared
    Mapping(const Descriptor& file, size_t offset, size_t bytes);  // a part of one, to be written
    Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    Mapping& operator=(Mapping other) noexcept {
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Mapping();

    [[nodiscard]] MutableBytes bytes() const { return bytes_; }

private:
    MutableBytes bytes_;
};

}  // namespace comm
