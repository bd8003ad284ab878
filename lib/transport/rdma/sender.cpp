#include "lib/transport/rdma/sender.hpp"

#include <algorithm>

namespace comm::rdma {
namespace {

using Traffic = Worker::Traffic;

// What one rail takes at a time.
constexpr size_t shortest_stripe = 2 * frame_bytes;
// Each write is acknowledged, which keeps the window of a card with few packets in flight open.
constexpr size_t longest_write = 128 * kib;
constexpr size_t longest_stripe = Chain::most_writes * longest_write;

}  // namespace

Header Sender::header(Kind kind, size_t length, bool wants_ack) const {
    Header made{};
    made.offset = offset_ & offset_mask;
    made.kind = static_cast<uint8_t>(kind) & 0x7fU;
    made.wants_ack = wants_ack;
    made.length = static_cast<uint32_t>(length);
    return made;
}

size_t Sender::send(Bytes head, const Body& body) {
    const bool bulk = body.in_place || body.bytes.size() >= ZeroCopy::smallest_direct || offset_ < requested_until_;
    if (!bulk || body.bytes.empty()) return send_eager(head, body.bytes);
    if (!head.empty() && !request(head, body)) return 0;

    size_t done = 0;
    while (done < body.sendable().size()) {
        const Grant* const grant = next_grant();
        if (grant == nullptr) {
            if (offset_ >= requested_until_) request({}, {body.bytes.subspan(done), body.in_place, body.keys});
            break;
        }
        const size_t bytes = grant->rails == 0 ? send_granted_eagerly(body, done) : write_stripe(body, done);
        if (bytes == 0) break;
        done += bytes;
    }
    return head.size() + done;
}

// The first message is whole elements long, so that no later one begins in the middle of one.
size_t Sender::send_eager(Bytes head, Bytes body) {
    size_t accepted = 0;
    while ((!head.empty() || !body.empty()) && has_credit()) {
        const Bytes part = body.first(std::min(body.size(), longest_payload - round_up(head.size(), sizeof(uint64_t))));
        const size_t bytes = head.size() + part.size();
        Connection::Pair* const pair = outbox_.choose(Traffic::message, bytes);
        if (pair == nullptr) break;
        Chain chain;
        outbox_.post(*pair, chain, header(Kind::eager), head, part);
        link_.counters().copied.add(part.size());
        credit_spent_ += eager_cost(bytes);
        offset_ += bytes;
        accepted += bytes;
        head = {};
        body = body.subspan(part.size());
    }
    return accepted;
}

// Sends `head`, and says that `body` follows. That costs nothing if the receiver has granted it already.
bool Sender::request(Bytes head, const Body& body) {
    Connection::Pair* const pair = outbox_.choose(Traffic::message, head.size());
    if (pair == nullptr || (!head.empty() && !has_credit())) return false;
    Header message = header(Kind::eager, std::min(body.bytes.size(), longest_range));
    message.rails = body.registered() ? body.keys.rails : connection_.all_rails();
    Chain chain;
    outbox_.post(*pair, chain, message, head);
    credit_spent_ += eager_cost(head.size());
    offset_ += head.size();
    requested_until_ = offset_ + message.length;
    return true;
}

// The grant for the next byte, if it has come.
const Grant* Sender::next_grant() {
    while (!grants_.empty() && grants_.front().end() <= offset_) grants_.pop_front();
    return !grants_.empty() && grants_.front().offset <= offset_ ? &grants_.front() : nullptr;
}

size_t Sender::send_granted_eagerly(const Body& body, size_t done) {
    const bool registered = body.registered();
    const Bytes rest = body.sendable().subspan(done);
    const Bytes part = rest.first(std::min<uint64_t>({rest.size(), longest_payload, grants_.front().end() - offset_}));
    Connection::Pair* const pair =
        outbox_.choose(Traffic::message, longest_payload, registered ? body.keys.rails : connection_.all_rails());
    if (pair == nullptr || !has_credit()) return 0;
    const Header message = header(Kind::eager, 0, done + part.size() == body.bytes.size());
    Chain chain;
    if (registered) {
        reads_.push_back({offset_, {}});
        reads_.back().chain = outbox_.post(*pair, chain, message, {}, {}, {part, body.keys.local[pair->rail]});
    } else {
        outbox_.post(*pair, chain, message, part);
        link_.counters().copied.add(part.size());
    }
    credit_spent_ += eager_cost(part.size());
    offset_ += part.size();
    return part.size();
}

// A long stripe costs fewer doorbells and completions. But the wire must stay busy while it is prepared, and the last
// ones must be short, so that the rails end together and the receiver has little left to do.
size_t Sender::stripe_for(const QueuePair& queue, size_t rest) const {
    const size_t wanted = std::min(queue.bytes_in_flight(), rest / (2 * (connection_.pairs.size() - 1)));
    return std::clamp(wanted / frame_bytes * frame_bytes, shortest_stripe, longest_stripe);
}

// Plain writes, which a fabric may route adaptively, and then one small message that says they are there.
size_t Sender::write_stripe(const Body& body, size_t done) {
    const bool registered = body.registered();
    const auto rails = static_cast<RailMask>(grants_.front().rails & (registered ? body.keys.rails : UINT8_MAX));
    Connection::Pair* const pair = outbox_.choose(Traffic::bulk, 0, rails);
    if (pair == nullptr) return 0;

    BufferPool& frames = worker_.pools().frames;
    const Bytes rest = body.sendable().subspan(done);
    const Bytes stripe = rest.first(std::min(rest.size(), stripe_for(*pair->queue, rest.size())));
    Chain chain;
    size_t bytes = 0;
    for (auto grant = grants_.begin();
         grant != grants_.end() && bytes < stripe.size() && chain.size() < Chain::most_writes;) {
        const uint64_t at = offset_ + bytes;
        if (grant->offset > at || grant->end() <= at || (grant->rails >> pair->rail & 1) == 0) break;
        Span source{stripe.subspan(bytes, std::min<uint64_t>(stripe.size() - bytes, grant->end() - at)),
                    body.keys.local[pair->rail]};
        source.bytes = source.bytes.first(std::min(source.bytes.size(), longest_write));
        if (!registered) {
            // A few frames are kept for queue pairs that have none.
            if (frames.available() <= (pair->queue->idle() ? 0 : frames.count() / 8)) break;
            Buffer frame = frames.take();
            const MutableBytes copy(frame.get(), std::min(source.bytes.size(), frame_bytes));
            copy_bytes(copy, source.bytes.first(copy.size()));
            link_.counters().copied.add(copy.size());
            source = {copy, pair->queue->queues().pools().lkey};
            chain.keep(std::move(frame));
        }
        chain.write(source, grant->address + (at - grant->offset), grant->keys[pair->rail]);
        bytes += source.bytes.size();
        if (offset_ + bytes == grant->end()) ++grant;
    }
    if (bytes == 0) return 0;
    if (registered) reads_.push_back({offset_, {}});
    const Outbox::Posted posted =
        outbox_.post(*pair, chain, header(Kind::written, bytes, done + bytes == body.bytes.size()));
    if (registered) reads_.back().chain = posted;
    offset_ += bytes;
    return bytes;
}

bool Sender::reads_in_place() {
    while (!reads_.empty() && (connection_.stopped || reads_.front().chain.completed())) reads_.pop_front();
    return !reads_.empty();
}

// The card's own acknowledgement is not enough, since a card that dies may lose what it has acknowledged. Nor is the
// peer's, since this card reads the bytes again if it has missed the other.
uint64_t Sender::kept_by_peer() { return reads_in_place() ? std::min(received_, reads_.front().offset) : received_; }

void Sender::on_receipt(uint64_t received, uint32_t credit) {
    const auto gained = static_cast<int32_t>(credit - credit_);
    if (received > offset_ || (gained > 0 && static_cast<uint32_t>(gained) > credit_spent_ - credit_)) {
        throw Error(COMM_ERR_SYSTEM, "a peer acknowledged bytes that were never sent");
    }
    received_ = std::max(received_, received);
    if (gained > 0) credit_ = credit;
}

void Sender::on_grants(Bytes payload) {
    for (Reader reader(payload); !reader.rest().empty();) {
        const auto grant = reader.get<Grant>();
        if (grant.offset > offset_mask) throw Error(COMM_ERR_SYSTEM, "a peer granted bytes beyond any stream");
        if (grant.end() > offset_)
            grants_.insert(std::ranges::upper_bound(grants_, grant.offset, {}, &Grant::offset), grant);
    }
}

}  // namespace comm::rdma
