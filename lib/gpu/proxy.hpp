#pragma once

#include <functional>
#include <map>

#include "lib/base/clock.hpp"
#include "lib/gpu/gpu.hpp"
#include "lib/gpu/proxy_link.hpp"

namespace comm::gpu {

// A communicator's way to and from its GPU: the mover, the frames, and its links as calls on the GPU see them.
// Once it is set up it belongs to the thread that runs calls.
class Pipeline {
public:
    struct Used {
        int peer;
        ProxyLink* link;
    };

    Pipeline(int ordinal, int size);

    // For callers' threads.
    [[nodiscard]] Workspace& workspace() const { return *workspace_; }
    // The next ride's number. Kernels must be queued in that order.
    [[nodiscard]] uint64_t book() { return ++booked_; }

    // For setting up. Throws unless a kernel reads the mark at the end of `frames`, which are this rank's or a peer's.
    // While it waits for the kernel it calls `check`, which may throw too.
    void read_mark(Bytes frames, Duration timeout, const std::function<void()>& check);
    // What the probes have proved.
    void share_with(int peer, Bytes its_frames) { peer_frames_[peer] = its_frames; }
    void go_direct(Hold gpu_frames) { dock_.gpu_region = std::move(gpu_frames); }

    [[nodiscard]] WorkQueue& mover() { return dock_.mover; }
    // `lane` is 0 or 1, and tells a pair's two links apart.
    ProxyLink& over(Link& link, int peer, size_t lane);
    // The links that `over` has returned since the last `rest`.
    [[nodiscard]] std::span<const Used> used() const { return used_; }
    // Says whether anything has moved since it was last asked.
    bool stirred() { return std::exchange(dock_.stirred, false); }
    // If the mover and all links are idle: forgets which were used, and says so.
    bool rest();

private:
    struct Slot {
        std::unique_ptr<ProxyLink> link;
        bool used = false;
    };

    std::shared_ptr<Workspace> workspace_;
    uint64_t booked_ = 0;
    StagingPool dock_;
    std::map<int, Bytes> peer_frames_;
    std::vector<Slot> slots_;
    std::vector<Used> used_;
};

}  // namespace comm::gpu
