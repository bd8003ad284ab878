// How far apart things lie in shared memory, so that a processor's prefetching takes nothing from another's cache.
#pragma once

#include "lib/base/bytes.hpp"

namespace comm {

// Processors fetch cache lines in pairs, so what different ranks write lies this far apart.
constexpr size_t cache_line_pair = 2 * cache_line;

// A reader prefetches up to the end of a page, so a frame that began in it would be taken from its writer.
constexpr size_t frame_spacing = 4 * kib;

}  // namespace comm
