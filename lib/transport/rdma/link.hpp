#pragma once

#include "lib/transport/rdma/epoch.hpp"
#include "lib/transport/rdma/rails.hpp"
#include "lib/transport/rdma/receiver.hpp"
#include "lib/transport/rdma/sender.hpp"

namespace comm::rdma {

// Joins the two halves of the stream and the barrier over one set of rails. A failed rail is an error only to a call
// that needs it, since credits may be written in vain to a peer that has finished and left.
class RdmaLink final : public Link {
public:
    RdmaLink(std::span<const Port> ports, Pins& pins, const Log& log);

    [[nodiscard]] Rails& rails() { return rails_; }
    // Hands what has landed to the part that it is for.
    void poll();

    size_t send(Bytes head, Bytes body, Region* region) override;
    bool settled() override;
    bool delivered() override;
    Bytes peek(size_t least, size_t wanted) override;
    void consume(size_t bytes) override { receiver_.consume(bytes); }
    size_t receive(MutableBytes into, Region* region) override;
    bool signal(const StepHeader& stamp) override;
    Arrival signalled(const StepHeader& expected) override;
    void arm(Interest /*interest*/, std::vector<Wakeup>& wakeups) override { rails_.arm(wakeups); }
    void disarm() override { rails_.disarm(); }
    void halt() noexcept override { rails_.reset(); }
    bool reaches(Region& region) override { return pins_->find(region) != nullptr; }
    Ahead look_ahead() override;

private:
    template <class Step>
    bool attempt(Step step);

    Pins* pins_;
    Rails rails_;
    Sender sender_;
    Receiver receiver_;
    Epochs epochs_;
};

}  // namespace comm::rdma
