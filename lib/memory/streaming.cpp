#include "lib/memory/streaming.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "lib/base/clock.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace comm {
namespace {

constexpr size_t longest_trial = 4 * kib;  // for each way
constexpr size_t between_trials = 512 * kib;
// One trial may be hit by an interrupt or a page fault, so it takes a few to turn the choice.
constexpr int most_votes = 3;

template <class Copy>
Duration time_of(Copy copy, MutableBytes to, Bytes from) {
    const auto start = Stopwatch::now();
    copy(to, from);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return Stopwatch::now() - start;
}

#ifdef __x86_64__
// Lines past the end are asked for too, which never faults, since the next copy is likely to go on there.
constexpr size_t ahead = 8 * cache_line;

// Copies several runs side by side, each of about a page or more. A core prefetches, and streams to memory, at a
// limited rate within one page: on Ice Lake this doubles the rate of streaming stores.
template <auto copy_line, size_t most_runs = 4>
void interleave(MutableBytes to, Bytes from) {
    const size_t runs = std::clamp<size_t>((from.size() + cache_line) / (4 * kib), 1, most_runs);
    const size_t run = from.size() / cache_line / runs * cache_line;
    for (size_t first = 0; first < run; first += cache_line) {
        for (size_t at = first; at < runs * run; at += run) copy_line(&to[at], &from[at]);
    }
    for (size_t at = runs * run; at < from.size(); at += cache_line) copy_line(&to[at], &from[at]);
}

// These take whole, aligned cache lines.
void stream_lines_sse2(MutableBytes to, Bytes from) {
    for (size_t at = 0; at < from.size(); at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(&to[at]),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(&from[at])));
    }
}

[[gnu::target("avx2")]] void stream_lines_avx2(MutableBytes to, Bytes from) {
    for (size_t at = 0; at < from.size(); at += cache_line) {
        auto* const target = reinterpret_cast<__m256i*>(&to[at]);
        const auto* const source = reinterpret_cast<const __m256i*>(&from[at]);
        _mm256_stream_si256(target, _mm256_loadu_si256(source));
        _mm256_stream_si256(target + 1, _mm256_loadu_si256(source + 1));
    }
}

[[gnu::target("avx512f")]] void stream_line_avx512(std::byte* to, const std::byte* from) {
    asm volatile("prefetcht1 %c1(%0)" : : "r"(from), "i"(ahead));
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
}

[[gnu::target("avx512f"), gnu::flatten]] void stream_lines_avx512(MutableBytes to, Bytes from) {
    interleave<stream_line_avx512>(to, from);
}

void stream_lines(MutableBytes to, Bytes from) {
    if (__builtin_cpu_supports("avx512f")) return stream_lines_avx512(to, from);
    if (__builtin_cpu_supports("avx2")) return stream_lines_avx2(to, from);
    stream_lines_sse2(to, from);
}

[[gnu::target("avx2")]] void copy_line_prefetching(std::byte* to, const std::byte* from) {
    asm volatile("prefetcht1 %c2(%0); prefetchw %c2(%1)" : : "r"(from), "r"(to), "i"(ahead));
    auto* const target = reinterpret_cast<__m256i*>(to);
    const auto* const source = reinterpret_cast<const __m256i*>(from);
    _mm256_store_si256(target, _mm256_loadu_si256(source));
    _mm256_store_si256(target + 1, _mm256_loadu_si256(source + 1));
}

[[gnu::target("avx2"), gnu::flatten]] void copy_lines_prefetching(MutableBytes to, Bytes from) {
    interleave<copy_line_prefetching>(to, from);
}

// For lines that are in some core's cache, where one run is faster.
[[gnu::target("avx2"), gnu::flatten]] void copy_cached_lines_prefetching(MutableBytes to, Bytes from) {
    interleave<copy_line_prefetching, 1>(to, from);
}

// Leaves the lines that `to` holds whole to `copy_lines`.
template <class CopyLines>
void copy_by_lines(MutableBytes to, Bytes from, CopyLines copy_lines) {
    const size_t lead = std::min(from.size(), -reinterpret_cast<uintptr_t>(to.data()) % cache_line);
    const size_t end = lead + (from.size() - lead) / cache_line * cache_line;
    copy_bytes(to, from.first(lead));
    copy_lines(to.subspan(lead), from.subspan(lead, end - lead));
    copy_bytes(to.subspan(end), from.subspan(end));
}
#endif

// Into lines that another core has read. Intel's processors win those back faster when asked ahead.
void copy_to_shared(MutableBytes to, Bytes from) {
#ifdef __x86_64__
    if (__builtin_cpu_is("intel") && __builtin_cpu_supports("avx2"))
        return copy_by_lines(to, from, copy_cached_lines_prefetching);
#endif
    copy_bytes(to, from);
}

}  // namespace

void stream_bytes(MutableBytes to, Bytes from) {
#ifdef __x86_64__
    copy_by_lines(to, from, stream_lines);
    _mm_sfence();
#else
    copy_bytes(to, from);
#endif
}

void copy_prefetching(MutableBytes to, Bytes from) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) return copy_by_lines(to, from, copy_lines_prefetching);
#endif
    copy_bytes(to, from);
}

bool outgrows_cache(size_t bytes) {
    // Some systems give the sum over dies, of which a core reaches only its own.
    static const auto cache = static_cast<size_t>(std::clamp<long>(sysconf(_SC_LEVEL3_CACHE_SIZE), 8 * mib, 32 * mib));
    return bytes >= cache / 2;
}

void SharedWriter::write_long(MutableBytes to, Bytes from) {
    until_trial_ -= std::min(until_trial_, from.size());
    if (until_trial_ == 0) {
        const size_t trial_bytes = std::min(longest_trial, from.size() / 2 / cache_line * cache_line);
        until_trial_ = between_trials;
        const Duration plain = time_of(copy_to_shared, to, from.first(trial_bytes));
        const Duration streamed =
            time_of(stream_bytes, to.subspan(trial_bytes), from.subspan(trial_bytes, trial_bytes));
        // Streaming pays a fixed price for its fence, which weighs more in a trial than in a frame.
        votes_ = std::clamp(votes_ + (4 * plain > 3 * streamed ? 1 : -1), 1 - most_votes, most_votes);
        to = to.subspan(2 * trial_bytes);
        from = from.subspan(2 * trial_bytes);
    }
    votes_ > 0 ? stream_bytes(to, from) : copy_to_shared(to, from);
}

}  // namespace comm
