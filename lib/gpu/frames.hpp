#pragma once

#include <memory>
#include <vector>

#include "lib/base/bytes.hpp"

namespace comm::gpu {

// Cuts an arena into large frames, which anyone may take, and a small reserve for each send or receive proxy.
// A reserve lets its owner move on even while links that wait for their peers hold all the large frames.
class Frames {
    struct Return {
        std::vector<std::byte*>* to;
        void operator()(std::byte* start) const { to->push_back(start); }
    };

public:
    // Goes back when it is destroyed.
    class Frame {
    public:
        [[nodiscard]] MutableBytes bytes() const { return {start_.get(), start_ ? size_ : 0}; }
        explicit operator bool() const { return start_ != nullptr; }

    private:
        friend Frames;
        std::unique_ptr<std::byte, Return> start_;
        size_t size_ = 0;
    };
    // Holds its frame while that is free.
    using Reserve = std::vector<std::byte*>;

    // Every frame is a multiple of this, which is the GPU's widest load.
    static constexpr size_t grain = 16;

    Frames(MutableBytes arena, size_t owners);

    [[nodiscard]] Reserve reserve(size_t owner) const { return {arena_.subspan(owner * reserve_bytes_).data()}; }
    // A frame of at most `wanted` bytes, or none.
    Frame take(Reserve& reserve, size_t wanted);

private:
    MutableBytes arena_;
    size_t reserve_bytes_;
    size_t large_bytes_;
    std::vector<std::byte*> large_;
};

using Frame = Frames::Frame;

}  // namespace comm::gpu
