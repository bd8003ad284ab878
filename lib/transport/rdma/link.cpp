#include "lib/transport/rdma/link.hpp"

namespace comm::rdma {

RdmaLink::RdmaLink(std::span<const Port> ports, Pins& pins, const Log& log)
    : pins_(&pins),
      rails_(ports, log, counters().messages),
      sender_(rails_, pins, counters().copied),
      receiver_(rails_, pins, counters().copied) {}

void RdmaLink::poll() {
    rails_.poll([this](Notice notice, size_t bytes) {
        sender_.take_credits({notice.small_credits, notice.large_credits});
        switch (static_cast<Kind>(notice.kind)) {
        case Kind::data: receiver_.take_frame(notice.detail, bytes, false); break;
        case Kind::offer: receiver_.take_frame(notice.detail, bytes, true); break;
        case Kind::answer: sender_.take_answer(); break;
        case Kind::granted: receiver_.take_granted(bytes); break;
        case Kind::signal: epochs_.announce(notice.detail); break;
        case Kind::credits: break;
        }
    });
}

// Polls only for a step that cannot go on, which keeps completions off the path of a small send. A step is never
// refused without a poll, so that a caller who then sleeps has missed nothing.
template <class Step>
bool RdmaLink::attempt(Step step) {
    if (step()) return true;
    poll();
    if (step()) return true;
    rails_.check();
    return false;
}

size_t RdmaLink::send(Bytes head, Bytes body, Region* region) {
    size_t accepted = 0;
    if (attempt([&] { return (accepted = sender_.send(head, body, region)) > 0; })) rails_.check();
    return accepted;
}

bool RdmaLink::settled() {
    return attempt([&] { return rails_.settled(); });
}

bool RdmaLink::delivered() {
    return attempt([&] { return rails_.delivered(); });
}

// A frame holds whole heads and elements, so it never has less than the least.
Bytes RdmaLink::peek(size_t /*least*/, size_t /*wanted*/) {
    Bytes arrived;
    attempt([&] { return !(arrived = receiver_.peek()).empty(); });
    return arrived;
}

size_t RdmaLink::receive(MutableBytes into, Region* region) {
    size_t filled = 0;
    attempt([&] { return (filled = receiver_.receive(into, region)) > 0; });
    return filled;
}

Ahead RdmaLink::look_ahead() {
    Ahead ahead = Ahead::nothing;
    attempt([&] { return (ahead = receiver_.look_ahead()) != Ahead::nothing; });
    return ahead;
}

bool RdmaLink::signal(const StepHeader& stamp) {
    if (!attempt([&] { return rails_.can_send(0); })) return false;
    rails_.write_epoch(epochs_.next_slot(stamp), Epochs::detail(stamp));
    rails_.check();
    return true;
}

Arrival RdmaLink::signalled(const StepHeader& expected) {
    // Even if the slot is ready, since every signal uses up a receive.
    poll();
    const Arrival arrival = epochs_.take(rails_.epoch_slot(), expected);
    if (arrival == Arrival::none) rails_.check();
    return arrival;
}

}  // namespace comm::rdma
