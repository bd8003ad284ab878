#pragma once

#include <optional>

#include "lib/memory/mapping.hpp"
#include "lib/transport/rdma/buffer_pool.hpp"
#include "lib/transport/rdma/device.hpp"

namespace comm::rdma {

// What all of a job's queue pairs on one device share: a completion queue with its channel, a receive queue with its
// cells, and the registration of the job's send cells and frames.
class DeviceQueues {
public:
    static constexpr size_t receive_batch = 16;
    static constexpr size_t least_cells = 4 * receive_batch;

    DeviceQueues(std::shared_ptr<Device> device, MutableBytes pools, size_t cells, int rank);

    [[nodiscard]] Device& device() const { return *device_; }
    [[nodiscard]] ibv_cq* completions() const { return completions_.get(); }
    [[nodiscard]] ibv_srq* receives() const { return receives_.get(); }
    [[nodiscard]] const ibv_mr& pools() const { return *pools_; }

    // A receive's id is its cell's address, which is even, and a send's is odd.
    static bool is_receive(const ibv_wc& completion) { return completion.wr_id % 2 == 0; }
    // Throws if the device fails.
    std::span<const ibv_wc> poll(std::span<ibv_wc> room);
    // The cell of a receive that has completed. It is posted again after it has been destroyed.
    Buffer take_cell(const ibv_wc& completion);
    // Whether so many cells wait to be read that another should be copied out, to leave the queue to other channels.
    [[nodiscard]] bool short_of_cells() const { return posted_ + cells_.available() < cells_.count() / 2; }

    // Makes the descriptor that it returns readable at the next completion, until `take_event`.
    int arm();
    void take_event();

    // Send requests that may yet complete. They must fit the completion queue, since after an error all of them do.
    [[nodiscard]] bool has_room(size_t requests, bool may_use_reserve) const {
        return sends + requests <= (may_use_reserve ? most_sends_ : most_sends_ / 4 * 3);
    }
    size_t sends = 0;
    std::optional<uint32_t> most_inline;  // once a queue pair has been made

private:
    void post_receives();

    std::shared_ptr<Device> device_;
    MemoryRegion pools_;
    Mapping memory_;
    MemoryRegion registration_;
    BufferPool cells_;
    Owner<ibv_comp_channel> channel_;
    Owner<ibv_cq> completions_;
    Owner<ibv_srq> receives_;
    size_t most_sends_ = 0;
    size_t posted_ = 0;
    bool armed_ = false;
};

}  // namespace comm::rdma
