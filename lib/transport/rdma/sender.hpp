#pragma once

#include <optional>

#include "lib/transport/rdma/rails.hpp"

namespace comm::rdma {

// The outgoing half of a link's stream. It copies a body through frames, or offers it and writes from the caller's
// memory to wherever the answer says. It never polls: the link tells it what has landed.
class Sender {
public:
    Sender(Rails& rails, Pins& pins, Counter& copied) : rails_(&rails), pins_(&pins), copied_(&copied) {}

    // As Link::send.
    size_t send(Bytes head, Bytes body, Region* region);

    void take_credits(const PerClass& credits);
    void take_answer();

private:
    struct Frame {
        size_t rail;
        size_t offset;
        uint32_t place;
    };

    std::optional<Frame> claim_frame(size_t bytes);
    bool write_frame(Bytes first, Bytes second, Kind kind);
    size_t copy(Bytes head, Bytes body);
    size_t lend_to_frames(Bytes body);
    size_t lend_to_grant(Bytes body);

    Rails* rails_;
    Pins* pins_;
    Counter* copied_;
    PerClass claimed_{};
    PerClass credited_{};
    size_t offered_ = 0;  // the bytes of the open offer that have not been written
    const Pin* pin_ = nullptr;
    std::optional<Grant> answer_;  // what is left of it
};

}  // namespace comm::rdma
