// Copies for memory that is not in this core's cache.
#pragma once

#include "lib/base/bytes.hpp"

namespace comm {

// Ordered like a plain copy. Where the processor has no such stores, it is one.
void stream_bytes(MutableBytes to, Bytes from);

// Asks for the lines of both sides ahead of their use. Some processors keep too few requests in flight by themselves,
// when the lines are in another core's cache or in memory.
void copy_prefetching(MutableBytes to, Bytes from);

// Whether a buffer of this size will have left the cache by the time it is written, so that caching it only costs.
bool outgrows_cache(size_t bytes);

// Starts the page walks for as many bytes again after `done`, which a long transfer is about to touch.
// The processor's own prefetching stops at the end of each page.
inline void warm_next(Bytes done) {
    constexpr size_t page = 4 * kib;
    const uintptr_t end = reinterpret_cast<uintptr_t>(done.data()) + done.size();
    for (size_t ahead = 0; ahead + page <= done.size(); ahead += page) {
        __builtin_prefetch(reinterpret_cast<const void*>(end + ahead), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    }
}

// Starts to take these cache lines from whoever has read them, so that later stores need not wait for that.
inline void claim_lines(Bytes bytes) {
    for (size_t at = 0; at < bytes.size(); at += cache_line) {
#ifdef __x86_64__  // where the builtin fetches for reading, unless the whole build asks for a newer processor
        asm volatile("prefetchw %0" : : "m"(bytes[at]));
#else
        __builtin_prefetch(&bytes[at], 1);
#endif
    }
}

// Writes memory that another core reads. If the two share a cache, plain stores are fastest. If not (another socket, or
// another die of this one), each store must first win its line back from the reader, and streaming is several times
// faster. Threads move, and a virtual machine hides where they are, so this now and then times both ways.
class SharedWriter {
public:
    // Whether so few bytes always get plain stores.
    static bool is_short(size_t bytes) { return bytes < shortest_streamed; }

    void write(MutableBytes to, Bytes from) {
        if (is_short(from.size())) return copy_bytes(to, from);
        write_long(to, from);
    }

    // Says whether the caller should write this many bytes itself, with plain stores, and not through `write`.
    bool leaves_to_caller(size_t bytes) {
        if (is_short(bytes)) return true;
        if (votes_ > 0 || until_trial_ <= bytes) return false;
        until_trial_ -= bytes;
        return true;
    }

private:
    // A core can wait for about this many lines at once, so up to here plain stores pay for only one round trip.
    static constexpr size_t shortest_streamed = 24 * cache_line;

    void write_long(MutableBytes to, Bytes from);

    size_t until_trial_ = 0;  // in bytes
    int votes_ = 0;           // streaming is on while this is positive
};

}  // namespace comm
