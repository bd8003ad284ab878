#pragma once

#include "lib/transport/rdma/epoch.hpp"
#include "lib/transport/rdma/rails.hpp"
#include "lib/transport/rdma/receiver.hpp"
#include "lib/transport/rdma/sender.hpp"

namespace comm::rdma {

// Joins the two halves of the stream and the barrier over one set of rails. A failed rail is an error only to a call
// that needs it, since credits may be written in vain to a peer that has finished and left.
class RdmaLink final : ByteStream, Signal, ZeroCopy, public Link {
public:
    RdmaLink(std::span<const Port> ports, RegistrationCache& cache, const Log& log);

    [[nodiscard]] Rails& rails() { return rails_; }
    // Hands what has landed to the part that it is for.
    void poll();

    void arm(Interest /*interest*/, Poller& poller) override { rails_.arm(poller); }
    void disarm() override { rails_.disarm(); }

private:
    size_t send(Bytes head, Bytes body) override { return send_any(head, body, nullptr); }
    bool acknowledged() override;
    Bytes peek(size_t least, size_t wanted) override;
    void consume(size_t bytes) override { receiver_.consume(bytes); }
    size_t receive(MutableBytes into) override { return receive_any(into, nullptr); }

    bool notify(const StepHeader& header) override;
    Arrival test(const StepHeader& expected) override;

    size_t send(Bytes head, Bytes body, Region& region) override { return send_any(head, body, &region); }
    bool sends_completed() override;
    size_t receive(MutableBytes into, Region& region) override { return receive_any(into, &region); }
    void revoke() noexcept override { rails_.reset(); }
    bool reaches(Region& region) override { return cache_->find(region) != nullptr; }
    Ahead look_ahead() override;

    size_t send_any(Bytes head, Bytes body, Region* region);
    size_t receive_any(MutableBytes into, Region* region);
    template <class Step>
    bool attempt(Step step);

    RegistrationCache* cache_;
    Rails rails_;
    Sender sender_;
    Receiver receiver_;
    Epochs epochs_;
};

}  // namespace comm::rdma
