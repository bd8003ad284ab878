#include "lib/memory/streaming.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "lib/base/clock.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace comm {
namespace {

constexpr size_t longest_trial = 4 * kib;  // for each way
constexpr size_t between_trials = 512 * kib;
// One trial may be hit by an interrupt or a page fault, so it takes a few to turn the choice.
constexpr int most_votes = 3;

template <class Copy>
Duration time_of(Copy copy, MutableBytes to, Bytes from) {
    const Time start = Clock::now();
    copy(to, from);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return Clock::now() - start;
}

}  // namespace

void stream_bytes(MutableBytes to, Bytes from) {
    size_t done = 0;
#ifdef __SSE2__
    done = std::min(from.size(), -reinterpret_cast<uintptr_t>(to.data()) % cache_line);
    copy_bytes(to, from.first(done));
    for (; done + cache_line <= from.size(); done += cache_line) {
        const auto* const source = reinterpret_cast<const __m128i*>(&from[done]);
        auto* const line = reinterpret_cast<__m128i*>(&to[done]);
        for (size_t i = 0; i < cache_line / sizeof *line; ++i) _mm_stream_si128(line + i, _mm_loadu_si128(source + i));
    }
    _mm_sfence();
#endif
    copy_bytes(to.subspan(done), from.subspan(done));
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
        const Duration plain = time_of(copy_bytes, to, from.first(trial_bytes));
        const Duration streamed =
            time_of(stream_bytes, to.subspan(trial_bytes), from.subspan(trial_bytes, trial_bytes));
        // Streaming pays a fixed price for its fence, which weighs more in a trial than in a frame.
        votes_ = std::clamp(votes_ + (4 * plain > 3 * streamed ? 1 : -1), 1 - most_votes, most_votes);
        to = to.subspan(2 * trial_bytes);
        from = from.subspan(2 * trial_bytes);
    }
    votes_ > 0 ? stream_bytes(to, from) : copy_bytes(to, from);
}

}  // namespace comm
