#pragma once

#include <array>

#include "lib/transport/rdma/rails.hpp"

namespace comm::rdma {

// The incoming half of a link's stream. It puts frames back in order and answers write requests.
// It never polls: the link tells it what has landed.
class Receiver {
public:
    Receiver(Rails& rails, RegistrationCache& cache, Counter& copied)
        : rails_(&rails), cache_(&cache), copied_(&copied) {}

    // As those of ByteStream and ZeroCopy.
    Bytes peek();
    void consume(size_t bytes);
    size_t receive(MutableBytes into, Region* region);
    Ahead look_ahead();

    void take_frame(uint32_t place, size_t bytes, bool is_request);
    void take_granted(size_t bytes);

private:
    struct Landed {
        size_t bytes = 0;  // 0: nothing yet
        bool is_request = false;
    };

    void open_frame();
    [[nodiscard]] bool must_answer() const { return unread_.empty() && requested_ > 0 && rails_->can_reply(); }
    bool grant_range(MutableBytes into, Region& region);
    void send_grant(const Grant& grant);
    bool flushed(const std::byte* start);

    Rails* rails_;
    RegistrationCache* cache_;
    Counter* copied_;
    std::array<Landed, window> landed_{};  // by place
    PerClass opened_{};
    Bytes unread_;  // of the open frame
    size_t open_class_ = 0;
    size_t requested_ = 0;  // the bytes of the open request that have not been answered
    size_t granted_ = 0;
    size_t filled_ = 0;                        // of those granted
    const Registration* unflushed_ = nullptr;  // of a grant on a GPU
    bool flushing_ = false;
};

}  // namespace comm::rdma
