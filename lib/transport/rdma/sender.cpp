#include "lib/transport/rdma/sender.hpp"

#include <algorithm>

namespace comm::rdma {
namespace {

// Below this, copying costs less than the round trip of an offer.
constexpr size_t least_offer = 32 * kib;
static_assert(least_offer <= Link::smallest_direct);

}  // namespace

size_t Sender::send(Bytes head, Bytes body, Region* region) {
    if (offered_ > 0) {
        if (!answer_) return 0;
        const Bytes rest = body.first(std::min(body.size(), offered_));
        const size_t lent = answer_->length > 0 ? lend_to_grant(rest) : lend_to_frames(rest);
        offered_ -= lent;
        if (offered_ == 0) answer_.reset();
        return lent;
    }
    pin_ = region != nullptr && body.size() >= least_offer ? pins_->find(*region) : nullptr;
    if (pin_ == nullptr) return copy(head, body);
    if (!write_frame(head, bytes_of(uint64_t{body.size()}), Kind::offer)) return 0;
    offered_ = body.size();
    return head.size();
}

// A credit frees the frame of the outbox too: the peer has had its bytes, and would discard a retransmission.
void Sender::take_credits(const PerClass& credits) {
    for (size_t size_class = 0; size_class < credits.size(); ++size_class) {
        credited_[size_class] += credits[size_class];
        if (credited_[size_class] > claimed_[size_class]) {
            throw Error(COMM_ERR_SYSTEM, "a peer returned RDMA frames that it never had");
        }
    }
}

void Sender::take_answer() {
    const auto grant = load<Grant>(rails_->inbox().subspan(grant_offset));
    if (offered_ == 0 || answer_ || !grant.fits(offered_)) {
        throw Error(COMM_ERR_SYSTEM, "a peer granted {} bytes at offset {} of a region of {}, for an offer of {}",
                    grant.length, grant.offset, grant.region_bytes, offered_);
    }
    answer_ = grant;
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
    const MutableBytes memory = rails_->outbox().subspan(frame->offset, bytes);
    copy_bytes(memory, first);
    copy_bytes(memory.subspan(first.size()), second);
    rails_->write_box(frame->rail, frame->offset, bytes, kind, frame->place);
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

size_t Sender::lend_to_frames(Bytes body) {
    size_t lent = 0;
    while (lent < body.size()) {
        const Bytes part = body.subspan(lent, std::min(body.size() - lent, large_frames.bytes));
        const auto frame = claim_frame(part.size());
        if (!frame) break;
        rails_->lend_to_frame(frame->rail, part, *pin_, frame->offset, frame->place);
        lent += part.size();
    }
    return lent;
}

size_t Sender::lend_to_grant(Bytes body) {
    Grant& grant = *answer_;
    const size_t total = std::min<size_t>(body.size(), grant.length);
    const size_t share = round_up(divide_up(total, rails_->count()), large_frames.bytes);
    size_t lent = 0;
    while (lent < total) {
        const size_t rail = rails_->next_stripe();
        if (!rails_->can_send(rail)) break;
        const Bytes part = body.subspan(lent, std::min(total - lent, share));
        rails_->lend_to_grant(rail, part, *pin_, grant);
        grant.offset += part.size();
        grant.length -= part.size();
        lent += part.size();
    }
    if (grant.length == 0) answer_.reset();
    return lent;
}

}  // namespace comm::rdma
