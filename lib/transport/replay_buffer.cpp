#include "lib/transport/replay_buffer.hpp"

#include <algorithm>

namespace comm {

// Short copies share a piece of up to this length.
constexpr size_t shared_piece = 16 * kib;

// Counts `bytes` in, and returns the part of them that is to be kept.
Bytes ReplayBuffer::advance(Bytes bytes) {
    end_ += bytes.size();
    return end_ <= begin_ ? Bytes{} : bytes.last(std::min<uint64_t>(bytes.size(), end_ - begin_));
}

void ReplayBuffer::copy(Bytes bytes) {
    bytes = advance(bytes);
    if (bytes.empty()) return;
    if (pieces_.empty() || pieces_.back().copy.empty() || pieces_.back().copy.size() + bytes.size() > shared_piece) {
        pieces_.push_back({end_, {}});
    }
    Piece& last = pieces_.back();
    last.copy.insert(last.copy.end(), bytes.begin(), bytes.end());
    last.end = end_;
}

void ReplayBuffer::hold(Bytes bytes, Region* region) {
    bytes = advance(bytes);
    if (bytes.empty()) return;
    if (!pieces_.empty()) {
        if (Piece& last = pieces_.back(); last.region == region && std::to_address(last.held.end()) == bytes.data()) {
            last = {end_, {last.held.data(), last.held.size() + bytes.size()}, region};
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
        if (piece.held.empty()) continue;
        const Bytes needed = piece.held.last(std::min<uint64_t>(piece.held.size(), piece.end - begin_));
        piece = {piece.end, {}, nullptr, Message(needed.begin(), needed.end())};
    }
    copied_until_ = end_;
}

bool ReplayBuffer::refers_to_gpu() const {
    return std::ranges::any_of(pieces_, [](const Piece& piece) { return is_on_gpu(piece.region); });
}

ReplayBuffer::Run ReplayBuffer::from(uint64_t offset) const {
    const Piece& piece = *std::ranges::upper_bound(pieces_, offset, {}, &Piece::end);
    const bool in_place = !piece.held.empty();
    return {(in_place ? piece.held : Bytes(piece.copy)).last(piece.end - offset), in_place, piece.region};
}

}  // namespace comm
