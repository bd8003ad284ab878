#include "lib/transport/rdma/link.hpp"

namespace comm::rdma {

RdmaLink::RdmaLink(std::span<const Port> ports, RegistrationCache& cache, const Log& log)
    : Link({*this, this, this}),
      cache_(&cache),
      rails_(ports, log, counters().messages),
      sender_(rails_, cache, counters().copied),
      receiver_(rails_, cache, counters().copied) {}

void RdmaLink::poll() {
    rails_.poll([this](Immediate immediate, size_t bytes) {
        sender_.take_credits({immediate.small_credits, immediate.large_credits});
        switch (static_cast<Kind>(immediate.kind)) {
        case Kind::data: receiver_.take_frame(immediate.detail, bytes, false); break;
        case Kind::request: receiver_.take_frame(immediate.detail, bytes, true); break;
        case Kind::grant: sender_.take_grant(); break;
        case Kind::granted: receiver_.take_granted(bytes); break;
        case Kind::signal: epochs_.announce(immediate.detail); break;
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

size_t RdmaLink::send_any(Bytes head, Bytes body, Region* region) {
    size_t accepted = 0;
    if (attempt([&] { return (accepted = sender_.send(head, body, region)) > 0; })) rails_.check();
    return accepted;
}

bool RdmaLink::sends_completed() {
    return attempt([&] { return rails_.settled(); });
}

bool RdmaLink::acknowledged() {
    return attempt([&] { return rails_.delivered(); });
}

// A frame holds whole heads and elements, so it never has less than the least.
Bytes RdmaLink::peek(size_t /*least*/, size_t /*wanted*/) {
    Bytes arrived;
    attempt([&] { return !(arrived = receiver_.peek()).empty(); });
    return arrived;
}

size_t RdmaLink::receive_any(MutableBytes into, Region* region) {
    size_t filled = 0;
    attempt([&] { return (filled = receiver_.receive(into, region)) > 0; });
    return filled;
}

Ahead RdmaLink::look_ahead() {
    Ahead ahead = Ahead::nothing;
    attempt([&] { return (ahead = receiver_.look_ahead()) != Ahead::nothing; });
    return ahead;
}

bool RdmaLink::notify(const StepHeader& header) {
    if (!attempt([&] { return rails_.can_send(0); })) return false;
    rails_.write_epoch(epochs_.next_slot(header), Epochs::detail(header));
    rails_.check();
    return true;
}

Arrival RdmaLink::test(const StepHeader& expected) {
    // Even if the slot is ready, since every signal uses up a receive.
    poll();
    const Arrival arrival = epochs_.take(rails_.epoch_slot(), expected);
    if (arrival == Arrival::none) rails_.check();
    return arrival;
}

}  // namespace comm::rdma
