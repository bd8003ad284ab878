#include "lib/p2p/match_queue.hpp"

#include <algorithm>

namespace comm {
namespace {

static_assert(MatchQueue::largest_eager < ZeroCopy::smallest_direct, "an eager message must not wait for its receiver");
constexpr uint32_t window = 1 * mib;

// The shortest count for less than they take. A rendezvous would cost each a round trip, and the receiver would keep
// its request-to-send all the same.
constexpr uint32_t cost_of(uint64_t bytes) {
    return bytes <= cache_line ? 8 : static_cast<uint32_t>(bytes + cache_line);
}

// The link that can touch the task's buffer.
Link& link_for(const Task* task, Link& link) {
    return task == nullptr ? link : task->call.processor->adapt(link, Lane::messages, task->call.signature.root);
}

}  // namespace

void MatchQueue::post(Task& task) {
    if (task.call.signature.kind == CallKind::recv) return post_receive(task);
    pending_.push_back(task);
    const size_t bytes = task.call.input.size();
    send_queue_.push_back(bytes > largest_eager ? request(task)
                                                : Outgoing{{Header::Kind::eager, task.call.tag, bytes, 0, 0}, &task});
}

MatchQueue::Outgoing MatchQueue::request(Task& send) {
    awaiting_clear_.push(++requests_made_, &send);
    return {{Header::Kind::request_to_send, send.call.tag, send.call.input.size(), requests_made_, 0}, nullptr};
}

// Finds room in the window for the eager message that goes next, or else turns it into a rendezvous.
void MatchQueue::take_credit(Link& link) {
    const auto full = [this] { return credit_spent_ - peer_credit_ >= window; };
    while (full() && read(link)) {
    }
    Outgoing& next = send_queue_.front();
    if (full()) {
        next = request(*next.task);
    } else {
        credit_spent_ += cost_of(next.header.bytes);
        next.has_credit = true;
    }
}

// Credit travels in other headers, so only a rank that never answers needs this. No call waits for it: without it the
// peer merely takes a rendezvous for each message.
void MatchQueue::return_credit(Link& link) {
    send_queue_.push_back({{Header::Kind::credit, 0, 0, 0, 0}, nullptr});
    try {
        if (write(link)) return;
    } catch (const Error& error) {
        if (error.status() != COMM_ERR_PEER_LOST) throw;  // the peer may have sent its all and left
    }
    send_queue_.clear();
}

void MatchQueue::post_receive(Task& task) {
    std::optional<Unexpected> unexpected = unexpected_.pop(task.call.tag);
    const bool stands = !unexpected && OpenReceives::takes(task.call);
    (stands ? open_.tasks : pending_).push_back(task);
    if (unexpected) return take(task, std::move(*unexpected));
    posted_.push(task.call.tag, {&task, ++open_.events});
    if (stands) ++standing_;
}

std::optional<uint64_t> MatchQueue::arrival_of(int32_t tag) const {
    const Unexpected* const oldest = unexpected_.front(tag);
    return oldest == nullptr ? std::nullopt : std::optional(oldest->order);
}

// Takes the earliest receive that the message matches, if there is one.
Task* MatchQueue::match(const Header& header) {
    const Posted* const own = posted_.front(header.tag);
    const Posted* const from_any = open_.from_any.front(header.tag);
    if (own == nullptr && from_any == nullptr) return nullptr;
    const bool is_own = from_any == nullptr || (own != nullptr && own->order < from_any->order);
    Task* const task = (is_own ? own : from_any)->task;
    (is_own ? posted_ : open_.from_any).pop(header.tag);
    if (!OpenReceives::takes(task->call)) return task;
    if (is_own) --standing_;
    open_.tasks.erase(*task);
    pending_.push_back(*task);
    return task;
}

void MatchQueue::keep(Unexpected message) {
    const int32_t tag = message.header.tag;
    message.order = ++open_.events;
    unexpected_.push(tag, std::move(message));
}

// Returns where a message of that length goes, which the receive has matched.
MutableBytes MatchQueue::accept(const Task& receive, uint64_t bytes) const {
    const Call& call = receive.call;
    if (bytes != call.output.size() && (bytes > call.output.size() || !call.has_flag(COMM_RECV_SHORTER)))
        throw SizeMismatch{&call, peer_, bytes};
    if (call.received != nullptr) *call.received = {peer_, bytes};
    return call.output.first(bytes);
}

void MatchQueue::take(Task& receive, Unexpected message) {
    const MutableBytes into = accept(receive, message.header.bytes);
    if (message.header.kind == Header::Kind::request_to_send) {
        cleared_.push_back({into, &receive});
        send_queue_.push_back({{Header::Kind::clear_to_send, 0, 0, message.header.rendezvous, 0}, nullptr});
    } else {
        receive.call.processor->deliver(into, std::move(message.bytes), link_for(&receive, *link_));
        credit_ += cost_of(message.header.bytes);
        completed_.push_back(&receive);
    }
}

bool MatchQueue::advance(Link& link, std::vector<Task*>& completed, bool listens) {
    bool moved = !send_queue_.empty() && write(link);
    for (; !unsettled_.empty() && link.completed(unsettled_.front().second); unsettled_.pop_front())
        completed_.push_back(unsettled_.front().first);
    // Blocked sends read too, or two ranks that both send first would fill the link and wait for each other.
    const bool receiving = !posted_.empty() || !cleared_.empty() || !awaiting_clear_.empty() || incoming_;
    if (listens || (completed_.size() < pending_.size() && (receiving || !moved || listening()))) moved |= read(link);
    if (credit_ - credit_told_ >= window / 2 && send_queue_.empty()) return_credit(link);

    for (Task* const task : completed_) {
        completed.push_back(task);  // first, so that the task is in one of the lists if this throws
        pending_.erase(*task);
        moved = true;
    }
    completed_.clear();
    return moved;
}

bool MatchQueue::write(Link& link) {
    if (send_queue_.front().header.kind == Header::Kind::eager && !send_queue_.front().has_credit) take_credit(link);
    Outgoing& next = send_queue_.front();
    if (next.sent == 0) next.header.credit = credit_;
    const Bytes body = next.task == nullptr ? Bytes{} : next.task->call.input;
    const size_t of_header = std::min(next.sent, sizeof(Header));
    // An eager message is always copied, since its receiver may be far from reading it.
    const bool in_place = next.header.kind == Header::Kind::data;
    const Bytes head = bytes_of(next.header).subspan(of_header);
    const Bytes rest = body.subspan(next.sent - of_header);
    Link& adapted = link_for(next.task, link);
    const size_t accepted = in_place ? adapted.send_in_place(next.task->call.input_hold.get(), head, rest)
                                     : adapted.stream().send(head, rest);
    next.sent += accepted;
    if (next.sent < sizeof(Header) + body.size()) return accepted > 0;

    credit_told_ = next.header.credit;
    link.counters().sent.add(body.size());
    if (in_place) {
        unsettled_.push_back({next.task, link.ticket()});
    } else if (next.task != nullptr) {
        completed_.push_back(next.task);
    }
    send_queue_.pop_front();
    return true;
}

bool MatchQueue::read(Link& link) {
    link_ = &link;
    const bool opened = !incoming_;
    if (opened) {
        const Bytes arrived = link.stream().peek(sizeof(Header), sizeof(Header));
        if (arrived.empty()) return false;
        const auto header = load<Header>(arrived);
        link.stream().consume(sizeof header);
        open(header);
    }
    if (!incoming_) return true;

    auto& [rest, task] = *incoming_;
    const size_t bytes =
        rest.empty()
            ? 0
            : link_for(task, link).receive_into(task == nullptr ? nullptr : task->call.output_hold.get(), rest);
    link.counters().received.add(bytes);
    rest = rest.subspan(bytes);
    if (!rest.empty()) return opened || bytes > 0;

    if (task != nullptr) {
        completed_.push_back(task);
    } else if (Task* const posted_meanwhile = match(arriving_.header)) {
        take(*posted_meanwhile, std::move(arriving_));
    } else {
        keep(std::move(arriving_));
    }
    incoming_.reset();
    return true;
}

void MatchQueue::open(const Header& header) {
    peer_credit_ = header.credit;
    switch (header.kind) {
    case Header::Kind::eager:
        if (header.bytes > largest_eager) break;
        if (Task* const receive = match(header)) {
            incoming_ = {accept(*receive, header.bytes), receive};
            credit_ += cost_of(header.bytes);
        } else {
            arriving_ = {header, Message(header.bytes)};
            incoming_ = {arriving_.bytes, nullptr};
        }
        return;
    case Header::Kind::request_to_send:
        if (Task* const receive = match(header)) return take(*receive, {header, {}});
        return keep({header, {}});
    case Header::Kind::clear_to_send:
        if (Task* const send = awaiting_clear_.pop(header.rendezvous).value_or(nullptr)) {
            return send_queue_.push_back({{Header::Kind::data, send->call.tag, send->call.input.size(), 0, 0}, send});
        }
        break;
    case Header::Kind::data:  // in the order of the clears-to-send
        if (cleared_.empty() || cleared_.front().rest.size() != header.bytes) break;
        incoming_ = cleared_.front();
        cleared_.pop_front();
        return;
    case Header::Kind::credit: return;
    }
    throw Error(COMM_ERR_SYSTEM, "it sent a message out of turn");
}

}  // namespace comm
