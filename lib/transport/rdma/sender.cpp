#include "lib/transport/rdma/sender.hpp"

#include <algorithm>

namespace comm::rdma {
namespace {

// Below this, copying costs less than the round trip of a write request.
constexpr size_t smallest_request = 32 * kib;
static_assert(smallest_request <= ZeroCopy::smallest_direct);

}  // namespace

size_t Sender::send(Bytes head, Bytes body, Region* region) {
    if (requested_ > 0) {
        if (!grant_) return 0;
        const Bytes rest = body.first(std::min(body.size(), requested_));
        const size_t written = grant_->length > 0 ? write_to_grant(rest) : write_to_frames(rest);
        requested_ -= written;
        if (requested_ == 0) grant_.reset();
        return written;
    }
    registration_ = region != nullptr && body.size() >= smallest_request ? cache_->find(*region) : nullptr;
    if (registration_ == nullptr) return copy(head, body);
    if (!write_frame(head, bytes_of(uint64_t{body.size()}), Kind::request)) return 0;
    requested_ = body.size();
    return head.size();
}

// A credit frees the frame of the send buffer too: the peer has had its bytes, and would discard a retransmission.
void Sender::take_credits(const PerClass& credits) {
    for (size_t size_class = 0; size_class < credits.size(); ++size_class) {
        credited_[size_class] += credits[size_class];
        if (credited_[size_class] > claimed_[size_class]) {
            throw Error(COMM_ERR_SYSTEM, "a peer returned RDMA frames that it never had");
        }
    }
}

void Sender::take_grant() {
    const auto grant = load<Grant>(rails_->receive_buffer().subspan(grant_offset));
    if (requested_ == 0 || grant_ || !grant.fits(requested_)) {
        throw Error(COMM_ERR_SYSTEM, "a peer granted {} bytes at offset {} of a region of {}, for a request of {}",
                    grant.length, grant.offset, grant.region_bytes, requested_);
    }
    grant_ = grant;
}

std::optional<Sender::Frame> Sender::claim_frame(size_t bytes) {
    const size_t size_class = class_of(bytes);
    const FrameClass& frames = frame_classes[size_class];
    const size_t rail = size_class == 0 ? 0 : rails_->next_stripe();
    if (claimed_[size_class] - credited_[size_class] == frames.count || !rails_->can_send(rail)) return {};
    const auto place = static_cast<uint32_t>((claimed_[0] + claimed_[1]) % window);
    return Frame{rail, frames.offset(claimed_[size_class]++), place};
}

bool Sender::write_frame(Bytes first, Bytes second, Kind kind) {
    const size_t bytes = first.size() + second.size();
    const auto frame = claim_frame(bytes);
    if (!frame) return false;
    const MutableBytes memory = rails_->send_buffer().subspan(frame->offset, bytes);
    copy_bytes(memory, first);
    copy_bytes(memory.subspan(first.size()), second);
    rails_->write_buffer(frame->rail, frame->offset, bytes, kind, frame->place);
    return true;
}

// Each frame is posted as soon as it is full, so that the card works while the next is copied.
size_t Sender::copy(Bytes head, Bytes body) {
    size_t accepted = 0;
    while (!head.empty() || !body.empty()) {
        const size_t room = large_frames.bytes - round_up(head.size(), cache_line);
        const Bytes part = body.first(std::min(body.size(), room));
        if (!write_frame(head, part, Kind::data)) break;
        copied_->add(part.size());
        accepted += head.size() + part.size();
        head = {};
        body = body.subspan(part.size());
    }
    return accepted;
}

size_t Sender::write_to_frames(Bytes body) {
    size_t written = 0;
    while (written < body.size()) {
        const Bytes part = body.subspan(written, std::min(body.size() - written, large_frames.bytes));
        const auto frame = claim_frame(part.size());
        if (!frame) break;
        rails_->write_to_frame(frame->rail, part, *registration_, frame->offset, frame->place);
        written += part.size();
    }
    return written;
}

size_t Sender::write_to_grant(Bytes body) {
    Grant& grant = *grant_;
    const size_t total = std::min<size_t>(body.size(), grant.length);
    const size_t share = round_up(divide_up(total, rails_->count()), large_frames.bytes);
    size_t written = 0;
    while (written < total) {
        const size_t rail = rails_->next_stripe();
        if (!rails_->can_send(rail)) break;
        const Bytes part = body.subspan(written, std::min(total - written, share));
        rails_->write_to_grant(rail, part, *registration_, grant);
        grant.offset += part.size();
        grant.length -= part.size();
        written += part.size();
    }
    if (grant.length == 0) grant_.reset();
    return written;
}

}  // namespace comm::rdma
