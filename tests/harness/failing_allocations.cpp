#include "tests/harness/failing_allocations.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <new>

namespace {

// NOLINTBEGIN(*-non-const-global-variables): so is operator new
std::atomic<uint64_t> allocations{0};
std::atomic<uint64_t> first_failing{UINT64_MAX};
std::atomic<uint64_t> last_failing{0};
std::atomic<void (*)()> on_first{nullptr};
thread_local bool thread_spared = false;
// NOLINTEND(*-non-const-global-variables)

bool next_fails() {
    if (thread_spared) return false;
    const uint64_t number = ++allocations;
    const uint64_t first = first_failing;
    if (number == first && on_first != nullptr) on_first.load()();
    return number >= first && number <= last_failing;
}

// It spoils the memory, so that a use after free shows without a sanitizer too.
void release(void* memory) {
    if (memory != nullptr) {
        std::memset(memory, 0xdd, malloc_usable_size(memory));
        asm volatile("" : : "r"(memory) : "memory");  // or the compiler would drop that
    }
    std::free(memory);
}

}  // namespace

void harness::fail_allocation(uint64_t nth, Failing failing, void (*notify)()) {
    on_first = notify;
    const uint64_t first = allocations + nth;
    last_failing = failing == Failing::once ? first : failing == Failing::never ? 0 : UINT64_MAX;
    first_failing = first;
}

bool harness::stop_failing_allocations() { return first_failing.exchange(UINT64_MAX) <= allocations; }

void harness::spare_this_thread(bool spared) { thread_spared = spared; }

void* operator new(size_t bytes) { return operator new(bytes, std::align_val_t{alignof(std::max_align_t)}); }
void* operator new(size_t bytes, std::align_val_t alignment) {
    void* memory = nullptr;
    if (next_fails() || posix_memalign(&memory, std::max(sizeof(void*), static_cast<size_t>(alignment)), bytes) != 0)
        throw std::bad_alloc();
    return memory;
}
// A sanitizer has its own, whose memory the forms below could not free.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
    try {
        return operator new(bytes);
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { release(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { release(memory); }
