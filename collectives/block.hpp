#pragma once

#include <cstddef>
#include <cstdint>

namespace comm {

enum class Buffer : uint8_t { input, output, scratch };

// A run of bytes in a buffer. Only its last row may be short. In scratch, it starts at a multiple of the row.
struct Block {
    Buffer buffer = Buffer::input;
    size_t offset = 0;
    size_t bytes = 0;
};

}  // namespace comm
