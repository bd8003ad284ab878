#pragma once

#include "lib/gpu/receive_proxy.hpp"
#include "lib/gpu/send_proxy.hpp"

namespace comm::gpu {

// A link as a call on the GPU sees it: heads are in host memory, and bodies where only the mover can touch them.
// The stream is that of the link beneath, so the peer's buffers may be anywhere.
class ProxyLink final : public Link {
public:
    // `number` tells it from the communicator's other links.
    ProxyLink(const Route& route, size_t number)
        : Link(route.link.counters()), route_(route), sender_(route_, 2 * number), receiver_(route_, 2 * number + 1) {}

    size_t send(Bytes head, Bytes body, Region* region) override { return sender_.send(head, body, region); }
    bool settled() override { return route_.link.settled(); }

    Bytes peek(size_t least, size_t wanted) override {
        in_head_ = least > sizeof(uint64_t);
        return in_head_ ? route_.link.peek(least, wanted) : receiver_.peek(wanted);
    }
    void consume(size_t bytes) override { in_head_ ? route_.link.consume(bytes) : receiver_.consume(bytes); }
    size_t receive(MutableBytes into, Region* region) override { return receiver_.receive(into, region); }
    void upload(MutableBytes into, Message bytes) { receiver_.upload(into, std::move(bytes)); }

    bool signal(const StepHeader& stamp) override { return route_.link.signal(stamp); }
    Arrival signalled(const StepHeader& expected) override { return route_.link.signalled(expected); }

    void arm(Interest interest, std::vector<Wakeup>& wakeups) override { route_.link.arm(interest, wakeups); }
    void disarm() override { route_.link.disarm(); }

    // Frames outlast the steps that used them, so these two must be called until the link is idle.
    void reclaim() {
        sender_.reclaim();
        receiver_.reclaim();
    }
    [[nodiscard]] bool idle() const { return sender_.idle() && receiver_.idle(); }

private:
    Route route_;
    SendProxy sender_;
    ReceiveProxy receiver_;
    bool in_head_ = false;  // what the last peek showed
};

}  // namespace comm::gpu
