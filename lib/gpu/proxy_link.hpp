#pragma once

#include "lib/gpu/receive_proxy.hpp"
#include "lib/gpu/send_proxy.hpp"

namespace comm::gpu {

// A link as a call on the GPU sees it: heads are in host memory, and bodies where only the kernel can touch them.
// The stream is that of the link beneath, so the peer's buffers may be anywhere.
class ProxyLink final : ByteStream, ZeroCopy, public Link {
public:
    // `number` tells it from the communicator's other links.
    ProxyLink(const ProxyContext& context, size_t number)
        : Link({*this, &context.link.signal(), this}),
          context_(context),
          sender_(context_, 2 * number),
          receiver_(context_, 2 * number + 1) {
        count_in(context.link.counters());
    }

    void arm(Interest interest, Poller& poller) override { context_.link.arm(interest, poller); }
    void disarm() override { context_.link.disarm(); }
    void upload(MutableBytes into, Message bytes) { receiver_.upload(into, std::move(bytes)); }

    // Frames outlast the steps that used them, so these two must be called until the link is idle.
    void reclaim() {
        sender_.reclaim();
        receiver_.reclaim();
    }
    [[nodiscard]] bool uploading() const { return receiver_.uploading(); }
    [[nodiscard]] bool idle() const { return sender_.idle() && receiver_.idle(); }

private:
    size_t send(Bytes head, Bytes body) override { return sender_.send(head, body, nullptr); }
    Bytes peek(size_t least, size_t wanted) override {
        in_head_ = least > sizeof(uint64_t);
        return in_head_ ? context_.link.stream().peek(least, wanted) : receiver_.peek(wanted);
    }
    void consume(size_t bytes) override { in_head_ ? context_.link.stream().consume(bytes) : receiver_.consume(bytes); }
    size_t receive(MutableBytes into) override { return receiver_.receive(into, nullptr); }

    size_t send(Bytes head, Bytes body, Region* region) override { return sender_.send(head, body, region); }
    Ticket ticket() override { return context_.link.ticket(); }
    bool completed(Ticket ticket) override { return context_.link.completed(ticket); }
    size_t receive(MutableBytes into, Region& region) override { return receiver_.receive(into, &region); }
    void revoke() noexcept override { context_.link.halt(); }

    ProxyContext context_;
    SendProxy sender_;
    ReceiveProxy receiver_;
    bool in_head_ = false;  // what the last peek showed
};

}  // namespace comm::gpu
