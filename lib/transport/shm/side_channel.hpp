#pragma once

#include <memory>
#include <unordered_map>

#include "lib/memory/region.hpp"
#include "lib/transport/shm/layout.hpp"

namespace comm::shm {

// The socket beside a link's shared memory: it wakes a sleeper, hands regions over, and closes when the peer does.
class SideChannel {
public:
    explicit SideChannel(Descriptor socket) : socket_(std::move(socket)) {}

    // Call after publishing what the peer may sleep for. The fence pairs with the one after a sleeper raises its flag:
    // either it sees what was published, or this sees the flag.
    void wake_if(std::atomic<bool>& sleeps) const {
        std::atomic_thread_fence(std::memory_order_seq_cst);
        if (sleeps.load(std::memory_order_relaxed) && sleeps.exchange(false, std::memory_order_relaxed)) wake();
    }

    // Hands the region over unless that was done before, and says whether the peer will be able to read it.
    bool share(Region& region);
    // The peer's bytes of a zero-copy send.
    Bytes view(const Body& body);

    void drain();
    [[nodiscard]] bool closed() const { return closed_; }
    [[nodiscard]] int descriptor() const { return socket_.get(); }

private:
    void wake() const;

    Descriptor socket_;
    bool closed_ = false;
    std::unordered_map<uint64_t, std::weak_ptr<Region>> shared_;
    std::unordered_map<uint64_t, Mapping> mapped_;
};

}  // namespace comm::shm
