#include "lib/transport/stream_link.hpp"

#include <algorithm>

namespace comm {
namespace {

// Up to here, copying what was read ahead is cheaper than another system call.
constexpr size_t read_ahead = 24 * kib;

}  // namespace

Bytes StreamLink::peek(size_t least, size_t wanted) {
    if (staged_.size() >= least) return staged_;
    const MutableBytes frame = frame_.bytes();
    const size_t kept = staged_.size();
    if (kept > 0) std::memmove(frame.data(), staged_.data(), kept);
    staged_ = frame.first(kept);
    staged_ = frame.first(kept + read(frame.first(std::clamp(wanted, read_ahead, frame.size())).subspan(kept)));
    return staged_.size() >= least ? staged_ : Bytes{};
}

}  // namespace comm
