#include "lib/base/bytes.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace comm {
namespace {

#ifdef __x86_64__
[[gnu::target("avx2")]] void copy_line(std::byte* to, const std::byte* from) {
    const __m256i low = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    const __m256i high = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from) + 1);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), low);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to) + 1, high);
}

// The first and last lines overlap their neighbours, so that every other store is aligned.
[[gnu::target("avx2")]] void copy_by_vectors(MutableBytes to, Bytes from) {
    const size_t last = from.size() - cache_line;
    copy_line(to.data(), from.data());
    for (size_t at = -reinterpret_cast<uintptr_t>(to.data()) % cache_line; at < last; at += cache_line)
        copy_line(&to[at], &from[at]);
    copy_line(&to[last], &from[last]);
}
#endif

}  // namespace

// For these lengths glibc before 2.40 takes `rep movsb`, which on Zen 3 and 4 is several times slower than a loop for
// many pairs of addresses. Inlined into a copy to a short array, it draws a false warning of overflow from GCC 12.
[[gnu::noinline]] void copy_long(MutableBytes to, Bytes from) {
#ifdef __x86_64__
    if (__builtin_cpu_is("amdfam19h") && __builtin_cpu_supports("avx2")) return copy_by_vectors(to, from);
#endif
    std::memcpy(to.data(), from.data(), from.size());
}

}  // namespace comm
