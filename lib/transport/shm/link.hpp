#pragma once

#include "lib/memory/mapping.hpp"
#include "lib/memory/streaming.hpp"
#include "lib/transport/shm/layout.hpp"
#include "lib/transport/shm/side_channel.hpp"

namespace comm::shm {

// A small message is one cell. A larger one streams through a ring of frames that fits the cache, unless it lies in
// the pool: then the peer reads it where it is.
class ShmLink final : ByteStream, Signal, ZeroCopy, public Link {
public:
    ShmLink(Descriptor socket, Mapping memory, bool leads)
        : Link({*this, this, this}),
          side_(std::move(socket)),
          memory_(std::move(memory)),
          out_(shared_in(memory_).channels[leads]),
          in_(shared_in(memory_).channels[!leads]),
          signals_out_(shared_in(memory_).signals[leads]),
          signals_in_(shared_in(memory_).signals[!leads]) {}

    void arm(Interest interest, Poller& poller) override;
    void disarm() override;

private:
    size_t send(Bytes head, Bytes body) override;
    Bytes peek(size_t least, size_t wanted) override;
    void consume(size_t bytes) override;
    size_t receive(MutableBytes into) override { return copy_out(into, false); }

    bool notify(const StepHeader& header) override;
    Arrival test(const StepHeader& expected) override;

    size_t send(Bytes head, Bytes body, Region* region) override;
    Ticket ticket() override { return last_zero_copy_; }
    bool completed(Ticket ticket) override;
    size_t receive(MutableBytes into, Region& region) override { return copy_out(into, !region.transient()); }
    void revoke() noexcept override;

    size_t copy_out(MutableBytes into, bool in_region);
    size_t send_frame(Bytes head, Bytes body);
    [[nodiscard]] Cell& next_cell() const { return out_.cells[cells_sent_ % cell_count]; }
    void describe(const Body& body);
    void publish(Placement placement, size_t length);
    bool has_room(size_t cells, uint64_t frames_end);
    bool open_cell();
    void require_peer() const;
    void require_sender() const;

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
    uint64_t last_zero_copy_ = 0;  // `cells_sent_` just after it
    uint64_t cells_freed_ = 0;     // what the peer had consumed when this rank last looked
    uint64_t frames_freed_ = 0;

    uint64_t cells_consumed_ = 0;
    Bytes unread_;  // of the open cell: first its payload, then its body
    Bytes body_;
    Placement placement_ = Placement::none;
    uint64_t frames_end_ = 0;
    bool cold_ = false;  // the buffer being filled was too long for the cache
};

}  // namespace comm::shm
