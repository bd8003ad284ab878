#include "lib/p2p/match_queue.hpp"

#include <algorithm>

#include "lib/gpu/stream_queue.hpp"

namespace comm {
namespace {

constexpr size_t largest_whole = 32 * kib;
static_assert(largest_whole < Link::smallest_direct, "a whole message must not wait for its receiver");
constexpr uint32_t window = 1 * mib;

constexpr uint32_t cost_of(uint64_t bytes) { return static_cast<uint32_t>(bytes + cache_line); }

template <class T>
T extract(std::vector<T>& list, typename std::vector<T>::iterator item) {
    T value = std::move(*item);
    list.erase(item);
    return value;
}

void check_size(const Call& receive, uint64_t bytes) {
    if (receive.output.size() != bytes) throw SizeMismatch{&receive, bytes};
}

gpu::ProxyLink& gpu_link(const Call& call, Link& link) {
    return call.gpu->over(link, Lane::messages, call.signature.root);
}

// The link that can touch the call's buffer.
Link& link_for(const Call* call, Link& link) {
    return call == nullptr || call->gpu == nullptr ? link : gpu_link(*call, link);
}

Error out_of_turn() { return {COMM_ERR_SYSTEM, "it sent a message out of turn"}; }

}  // namespace

void MatchQueue::post(Call& call) {
    pending_.push_back(&call);
    if (call.signature.verb == Verb::send) return post_send(call);
    post_receive(call);
}

void MatchQueue::post_send(Call& call) {
    const size_t bytes = call.input.size();
    outbox_.push_back(bytes > largest_whole ? offer(call)
                                            : Outgoing{{Header::Kind::whole, call.tag, bytes, 0, 0}, &call});
}

MatchQueue::Outgoing MatchQueue::offer(Call& send) {
    offers_.push_back({++offers_made_, &send});
    return {{Header::Kind::offer, send.tag, send.input.size(), offers_made_, 0}, nullptr};
}

// Finds room in the window for the whole message that goes next, or else offers it.
void MatchQueue::pay(Link& link) {
    const auto full = [this] { return spent_ - peer_credit_ >= window; };
    while (full() && read(link)) {
    }
    Outgoing& next = outbox_.front();
    if (full()) {
        next = offer(*next.call);
    } else {
        spent_ += cost_of(next.header.bytes);
        next.paid = true;
    }
}

// Credit rides on other headers, so only a rank that never answers needs this. No call waits for it: without it the
// peer merely offers its messages.
void MatchQueue::return_credit(Link& link) {
    outbox_.push_back({{Header::Kind::credit, 0, 0, 0, 0}, nullptr});
    try {
        if (write(link)) return;
    } catch (const Error& error) {
        if (error.status() != COMM_ERR_PEER_LOST) throw;  // the peer may have sent its all and left
    }
    outbox_.clear();
}

void MatchQueue::post_receive(Call& call) {
    const auto early = std::ranges::find(early_, call.tag, [](const Early& one) { return one.header.tag; });
    if (early == early_.end()) return unmatched_.push_back(&call);
    take(call, extract(early_, early));
}

void MatchQueue::take(Call& receive, Early message) {
    check_size(receive, message.header.bytes);
    if (message.header.kind == Header::Kind::offer) {
        cleared_.push_back(&receive);
        outbox_.push_back({{Header::Kind::clear, 0, 0, message.header.offer, 0}, nullptr});
    } else {
        if (receive.gpu != nullptr && !message.bytes.empty()) {
            gpu_link(receive, *link_).upload(receive.output, std::move(message.bytes));
        } else {
            copy_bytes(receive.output, message.bytes);
        }
        credit_ += cost_of(message.header.bytes);
        completed_.push_back(&receive);
    }
}

Call* MatchQueue::match(const Header& header) {
    const auto found = std::ranges::find(unmatched_, header.tag, &Call::tag);
    return found == unmatched_.end() ? nullptr : extract(unmatched_, found);
}

bool MatchQueue::advance(Link& link, std::vector<Call*>& completed) {
    bool moved = !outbox_.empty() && write(link);
    if (!lent_.empty() && link.settled()) {
        completed_.insert(completed_.end(), lent_.begin(), lent_.end());
        lent_.clear();
    }
    // Blocked sends read too, or two ranks that both send first would fill the link and wait for each other.
    const bool receiving = !unmatched_.empty() || !cleared_.empty() || !offers_.empty() || incoming_;
    if (completed_.size() < pending_.size() && (receiving || !moved)) moved |= read(link);
    if (credit_ - credit_told_ >= window / 2 && outbox_.empty()) return_credit(link);

    for (Call* const call : completed_) {
        pending_.erase(std::ranges::find(pending_, call));
        completed.push_back(call);
        moved = true;
    }
    completed_.clear();
    return moved;
}

bool MatchQueue::write(Link& link) {
    if (outbox_.front().header.kind == Header::Kind::whole && !outbox_.front().paid) pay(link);
    Outgoing& next = outbox_.front();
    if (next.sent == 0) next.header.credit = credit_;
    const Bytes body = next.call == nullptr ? Bytes{} : next.call->input;
    const size_t of_header = std::min(next.sent, sizeof(Header));
    // A whole message is not lent, since its receiver may be far from reading it.
    Region* const region = next.header.kind == Header::Kind::data ? next.call->input_hold.get() : nullptr;
    const size_t accepted =
        link_for(next.call, link)
            .send(bytes_of(next.header).subspan(of_header), body.subspan(next.sent - of_header), region);
    next.sent += accepted;
    if (next.sent < sizeof(Header) + body.size()) return accepted > 0;

    credit_told_ = next.header.credit;
    link.counters().sent.add(body.size());
    if (next.call != nullptr) (region == nullptr ? completed_ : lent_).push_back(next.call);
    outbox_.erase(outbox_.begin());
    return true;
}

bool MatchQueue::read(Link& link) {
    link_ = &link;
    const bool opened = !incoming_;
    if (opened) {
        const Bytes arrived = link.peek(sizeof(Header), sizeof(Header));
        if (arrived.empty()) return false;
        const auto header = load<Header>(arrived);
        link.consume(sizeof header);
        open(header);
    }
    if (!incoming_) return true;

    auto& [rest, call] = *incoming_;
    const size_t bytes =
        rest.empty() ? 0 : link_for(call, link).receive(rest, call == nullptr ? nullptr : call->output_hold.get());
    link.counters().received.add(bytes);
    rest = rest.subspan(bytes);
    if (!rest.empty()) return opened || bytes > 0;

    if (call != nullptr) {
        completed_.push_back(call);
    } else if (Call* const posted_meanwhile = match(arriving_early_.header)) {
        take(*posted_meanwhile, std::move(arriving_early_));
    } else {
        early_.push_back(std::move(arriving_early_));
    }
    incoming_.reset();
    return true;
}

void MatchQueue::open(const Header& header) {
    peer_credit_ = header.credit;
    switch (header.kind) {
    case Header::Kind::whole:
        if (header.bytes > largest_whole) break;
        if (Call* const receive = match(header)) {
            check_size(*receive, header.bytes);
            credit_ += cost_of(header.bytes);
            incoming_ = {receive->output, receive};
        } else {
            arriving_early_ = {header, Message(header.bytes)};
            incoming_ = {arriving_early_.bytes, nullptr};
        }
        return;
    case Header::Kind::offer:
        if (Call* const receive = match(header)) return take(*receive, {header, {}});
        return early_.push_back({header, {}});
    case Header::Kind::clear:
        if (const auto offer = std::ranges::find(offers_, header.offer, &Offer::number); offer != offers_.end()) {
            Call* const send = extract(offers_, offer).call;
            return outbox_.push_back({{Header::Kind::data, send->tag, send->input.size(), 0, 0}, send});
        }
        break;
    case Header::Kind::data:  // in the order of the clears
        if (cleared_.empty() || cleared_.front()->output.size() != header.bytes) break;
        incoming_ = {cleared_.front()->output, cleared_.front()};
        cleared_.erase(cleared_.begin());
        return;
    case Header::Kind::credit: return;
    }
    throw out_of_turn();
}

}  // namespace comm
