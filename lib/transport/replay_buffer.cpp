#include "lib/transport/replay_buffer.hpp"

#include <algorithm>

namespace comm {

// Not a vector, which would clear its bytes first, or copy them with a slower routine.
ReplayBuffer::Piece ReplayBuffer::copy_of(Bytes bytes, uint64_t end, size_t capacity) {
    Piece piece{end, {}, nullptr, std::make_unique_for_overwrite<std::byte[]>(capacity), capacity};
    copy_bytes({piece.copy.get(), capacity}, bytes);
    piece.bytes = {piece.copy.get(), bytes.size()};
    return piece;
}

// Counts `bytes` in, and returns the part of them that is to be kept.
Bytes ReplayBuffer::advance(Bytes bytes) {
    end_ += bytes.size();
    return end_ <= begin_ ? Bytes{} : bytes.last(std::min<uint64_t>(bytes.size(), end_ - begin_));
}

void ReplayBuffer::copy(Bytes bytes, size_t least_capacity) {
    bytes = advance(bytes);
    if (bytes.empty()) return;
    if (pieces_.empty() || pieces_.back().bytes.size() + bytes.size() > pieces_.back().capacity) {
        return pieces_.push_back(copy_of(bytes, end_, std::max(bytes.size(), least_capacity)));
    }
    Piece& last = pieces_.back();
    const MutableBytes joined(last.copy.get(), last.bytes.size() + bytes.size());
    copy_bytes(joined.last(bytes.size()), bytes);
    last.bytes = joined;
    last.end = end_;
}

void ReplayBuffer::hold(Bytes bytes, Region* region) {
    bytes = advance(bytes);
    if (bytes.empty()) return;
    if (!pieces_.empty()) {
        Piece& last = pieces_.back();
        if (!last.copy && last.region == region && std::to_address(last.bytes.end()) == bytes.data()) {
            last = {end_, {last.bytes.data(), last.bytes.size() + bytes.size()}, region};
            return;
        }
    }
    pieces_.push_back({end_, bytes, region});
}

void ReplayBuffer::trim(uint64_t offset) {
    begin_ = std::max(begin_, offset);
    while (!pieces_.empty() && pieces_.front().end <= begin_) pieces_.pop_front();
}

void ReplayBuffer::copy_held() {
    for (Piece& piece : pieces_) {
        if (piece.copy) continue;
        const Bytes needed = piece.bytes.last(std::min<uint64_t>(piece.bytes.size(), piece.end - begin_));
        piece = copy_of(needed, piece.end, needed.size());
    }
    copied_until_ = end_;
}

bool ReplayBuffer::refers_to_gpu() const {
    return std::ranges::any_of(pieces_, [](const Piece& piece) { return is_on_gpu(piece.region); });
}

ReplayBuffer::Run ReplayBuffer::from(uint64_t offset) const {
    const Piece& piece = *std::ranges::upper_bound(pieces_, offset, {}, &Piece::end);
    return {piece.bytes.last(piece.end - offset), !piece.copy, piece.region};
}

}  // namespace comm
