#pragma once

#include <functional>

#include "lib/call/processor.hpp"
#include "lib/gpu/gpu.hpp"
#include "lib/gpu/proxy_link.hpp"

namespace comm::gpu {

// The host's way to and from a communicator's GPU: the work queue, the frames, and its links as calls on the GPU see
// them. Once it is set up it belongs to the thread that runs calls.
class Proxy final : public Processor {
public:
    struct Used {
        int peer;
        ProxyLink* link;
    };

    Proxy(int ordinal, int size);

    // For callers' threads.
    [[nodiscard]] const std::shared_ptr<Workspace>& workspace() const { return workspace_; }

    // For setting up. Throws unless a kernel reads the mark at the end of `memory`, which is this rank's or a peer's.
    // While it waits for the kernel it calls `check`, which may throw too.
    void read_mark(Bytes memory, Duration timeout, const std::function<void()>& check);
    void enable_gpudirect(Hold gpu_frames) { pool_.gpu_region = std::move(gpu_frames); }

    [[nodiscard]] WorkQueue& work_queue() { return pool_.work_queue; }
    [[nodiscard]] Monitor& monitor() { return monitor_; }

    [[nodiscard]] size_t longest_turn() const override { return 16 * mib; }
    ProxyLink& adapt(Link& link, Lane lane, int peer) override;
    void copy(MutableBytes to, Bytes from, size_t /*total*/) override { work_queue().copy(to.data(), from); }
    size_t reduce(MutableBytes to, std::span<const std::byte* const> operands, const Reduction& reduction,
                  Division division, bool /*shared*/) override {
        if (reduction.kernel == nullptr) {  // a receive of an alltoall in place
            copy(to, {operands.front(), to.size()}, to.size());
        } else {
            work_queue().reduce(to, operands, reduction.dtype, reduction.op, division);
        }
        return to.size();
    }
    void deliver(MutableBytes to, Message message, Link& link) override {
        if (!message.empty()) static_cast<ProxyLink&>(link).upload(to, std::move(message));
    }

    // The links that `adapt` has returned since the last `rest`.
    [[nodiscard]] std::span<const Used> used() const { return used_; }
    // Says whether anything has moved since it was last asked.
    bool progressed() { return std::exchange(pool_.progressed, false); }
    // If the work queue and all links are idle: forgets which were used, and says so.
    bool rest();

private:
    struct Slot {
        std::unique_ptr<ProxyLink> link;
        bool used = false;
    };

    std::shared_ptr<Workspace> workspace_;
    Monitor monitor_;
    StagingPool pool_;
    std::vector<Slot> slots_;
    std::vector<Used> used_;
};

}  // namespace comm::gpu
