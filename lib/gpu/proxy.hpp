#pragma once

#include <functional>
#include <map>

#include "lib/call/processor.hpp"
#include "lib/gpu/gpu.hpp"
#include "lib/gpu/proxy_link.hpp"

namespace comm::gpu {

// A communicator's way to and from its GPU: the work queue, the frames, and its links as calls on the GPU see them.
// Once it is set up it belongs to the thread that runs calls.
class Proxy final : public Processor {
public:
    struct Used {
        int peer;
        ProxyLink* link;
    };

    Proxy(int ordinal, int size);

    // For callers' threads.
    [[nodiscard]] Workspace& workspace() const { return *workspace_; }
    // The next launch's number. Kernels must be queued in that order.
    [[nodiscard]] uint64_t next_launch() { return ++launches_; }

    // For setting up. Throws unless a kernel reads the mark at the end of `frames`, which are this rank's or a peer's.
    // While it waits for the kernel it calls `check`, which may throw too.
    void read_mark(Bytes frames, Duration timeout, const std::function<void()>& check);
    // What the probes have proved.
    void share_with(int peer, Bytes its_frames) { peer_frames_[peer] = its_frames; }
    void enable_gpudirect(Hold gpu_frames) { pool_.gpu_region = std::move(gpu_frames); }

    [[nodiscard]] WorkQueue& work_queue() { return pool_.work_queue; }
    // Called when a call on the GPU first uses a peer.
    std::function<void(int peer)> on_first_use;

    [[nodiscard]] size_t longest_turn() const override { return 16 * mib; }
    ProxyLink& adapt(Link& link, Lane lane, int peer) override;
    void copy(MutableBytes to, Bytes from, size_t /*total*/) override { work_queue().copy(to.data(), from); }
    size_t reduce(MutableBytes to, std::span<const std::byte* const> operands, const Reduction& reduction,
                  Division division, bool /*shared*/) override {
        work_queue().reduce(to, operands, reduction.dtype, reduction.op, division);
        return to.size();
    }
    void store(MutableBytes to, uint64_t value) override { work_queue().store(to, value); }
    void deliver(MutableBytes to, Message message, Link& link) override {
        if (!message.empty()) static_cast<ProxyLink&>(link).upload(to, std::move(message));
    }

    // The links that `adapt` has returned since the last `rest`.
    [[nodiscard]] std::span<const Used> used() const { return used_; }
    // Says whether anything has moved since it was last asked.
    bool progressed() { return std::exchange(pool_.progressed, false); }
    // If the worker and all links are idle: forgets which were used, and says so.
    bool rest();

private:
    struct Slot {
        std::unique_ptr<ProxyLink> link;
        bool used = false;
    };

    std::shared_ptr<Workspace> workspace_;
    uint64_t launches_ = 0;
    StagingPool pool_;
    std::map<int, Bytes> peer_frames_;
    std::vector<Slot> slots_;
    std::vector<Used> used_;
};

}  // namespace comm::gpu
