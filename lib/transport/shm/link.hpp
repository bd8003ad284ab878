#pragma once

#include "lib/memory/mapping.hpp"
#include "lib/memory/streaming.hpp"
#include "lib/transport/shm/layout.hpp"
#include "lib/transport/shm/side_channel.hpp"

namespace comm::shm {

// A small message is one cell. A larger one streams through a ring of frames that fits the cache, unless it lies in
// the pool: then it is lent, and the peer reads it where it is.
class ShmLink final : public Link, Sideband {
public:
    ShmLink(Descriptor socket, Mapping memory, bool leads)
        : side_(std::move(socket)),
          memory_(std::move(memory)),
          out_(shared_in(memory_).channels[leads]),
          in_(shared_in(memory_).channels[!leads]),
          signals_out_(shared_in(memory_).signals[leads]),
          signals_in_(shared_in(memory_).signals[!leads]) {}

    size_t send(Bytes head, Bytes body, Region* region) override;
    bool settled() override;
    Bytes peek(size_t least, size_t wanted) override;
    void consume(size_t bytes) override;
    size_t receive(MutableBytes into, Region* region) override;
    bool signal(const StepHeader& stamp) override;
    Arrival signalled(const StepHeader& expected) override;
    void arm(Interest interest, std::vector<Wakeup>& wakeups) override;
    void disarm() override;
    void halt() noexcept override;
    Ahead look_ahead() override;
    Sideband* sideband() override { return this; }

private:
    bool offer() override;
    std::optional<bool> answer() override;
    void accept() override { reply(true); }
    void repay() override;
    uint64_t repaid() override { return out_.repaid.load(std::memory_order_acquire); }
    void reply(bool accepted);

    size_t send_frame(Bytes head, Bytes body);
    size_t send_loan(Bytes head, Bytes body, const Region& region);
    [[nodiscard]] Cell& next_cell() const { return out_.cells[cells_sent_ % cell_count]; }
    void describe(const Body& body);
    void publish(Placement placement, size_t length);
    bool has_room(size_t cells, uint64_t frames_end);
    bool open_cell();
    void require_peer() const;
    void require_lender() const;

    SideChannel side_;
    Mapping memory_;
    Channel& out_;
    Channel& in_;
    Signals& signals_out_;
    const Signals& signals_in_;
    SharedWriter frame_writer_;
    SharedWriter pool_writer_;

    uint64_t signals_sent_ = 0;
    uint64_t signals_taken_ = 0;

    uint64_t cells_sent_ = 0;
    uint64_t frames_sent_ = 0;
    uint64_t last_loan_ = 0;    // `cells_sent_` just after it
    uint64_t cells_freed_ = 0;  // what the peer had consumed when this rank last looked
    uint64_t frames_freed_ = 0;

    uint64_t cells_consumed_ = 0;
    Bytes unread_;  // of the open cell: first its payload, then its body
    Bytes body_;
    Placement placement_ = Placement::none;
    uint64_t frames_end_ = 0;
    bool cold_ = false;  // the buffer being filled was too long for the cache
};

}  // namespace comm::shm
