#pragma once

#include <optional>

#include "lib/transport/rdma/rails.hpp"

namespace comm::rdma {

// The outgoing half of a link's stream. It copies a body through frames, or requests a grant and writes from the
// caller's memory to wherever that says. It never polls: the link tells it what has landed.
class Sender {
public:
    Sender(Rails& rails, RegistrationCache& cache, Counter& copied)
        : rails_(&rails), cache_(&cache), copied_(&copied) {}

    // As Link::send_from.
    size_t send(Bytes head, Bytes body, Region* region);

    void take_credits(const PerClass& credits);
    void take_grant();

private:
    struct Frame {
        size_t rail;
        size_t offset;
        uint32_t place;
    };

    std::optional<Frame> claim_frame(size_t bytes);
    bool write_frame(Bytes first, Bytes second, Kind kind);
    size_t copy(Bytes head, Bytes body);
    size_t write_to_frames(Bytes body);
    size_t write_to_grant(Bytes body);

    Rails* rails_;
    RegistrationCache* cache_;
    Counter* copied_;
    PerClass claimed_{};
    PerClass credited_{};
    size_t requested_ = 0;  // the bytes of the open request that have not been written
    const Registration* registration_ = nullptr;
    std::optional<Grant> grant_;  // what is left of it
};

}  // namespace comm::rdma
