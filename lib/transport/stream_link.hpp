#pragma once

#include "lib/memory/mapping.hpp"
#include "lib/transport/link.hpp"

namespace comm {

// A link over anything that reads like a non-blocking socket. Large receives go straight to their place; the rest
// passes through one frame, so that a header and small data cost one read.
class StreamLink : public ByteStream, public Link {
public:
    explicit StreamLink(Resumable* resumable = nullptr) : Link({.stream = *this, .resumable = resumable}) {}

    Bytes peek(size_t least, size_t wanted) final {
        if (staged_.size() >= least) return staged_;
        const MutableBytes frame = frame_.bytes();
        const size_t kept = staged_.size();
        if (kept > 0) std::memmove(frame.data(), staged_.data(), kept);
        staged_ = frame.first(kept);
        staged_ = frame.first(kept + read(frame.first(std::clamp(wanted, read_ahead, frame.size())).subspan(kept)));
        return staged_.size() >= least ? staged_ : Bytes{};
    }
    void consume(size_t bytes) final { staged_ = staged_.subspan(bytes); }
    size_t receive(MutableBytes into) final { return staged_.empty() ? read(into) : receive_by_copy(into); }

protected:
    // Fills a prefix of `into`, perhaps none, and returns its length.
    virtual size_t read(MutableBytes into) = 0;

private:
    // Up to here, copying what was read ahead is cheaper than another system call.
    static constexpr size_t read_ahead = 24 * kib;

    Mapping frame_{256 * kib};
    Bytes staged_;
};

}  // namespace comm
