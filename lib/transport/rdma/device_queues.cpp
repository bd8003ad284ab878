#include "lib/transport/rdma/device_queues.hpp"

#include <algorithm>

#include "lib/transport/rdma/protocol.hpp"

namespace comm::rdma {
namespace {

constexpr int completion_entries = 4095;  // ConnectX adds one, and rounds up to a power of two

size_t cells_for(const Device& device, size_t wanted) {
    const ibv_device_attr& limits = device.limits();
    const size_t cells =
        std::min({wanted, static_cast<size_t>(limits.max_srq_wr), static_cast<size_t>(limits.max_cqe) / 2});
    if (limits.max_srq == 0 || cells < DeviceQueues::least_cells) {
        throw Error(COMM_ERR_SYSTEM, "{} has no shared receive queues", device.name());
    }
    return cells;
}

}  // namespace

DeviceQueues::DeviceQueues(std::shared_ptr<Device> device, MutableBytes pools, size_t cells, int rank)
    : device_(std::move(device)),
      pools_(device_->pin(pools, Rights::target)),
      memory_(cells_for(*device_, cells) * cell_bytes),
      registration_(device_->pin(memory_.bytes(), Rights::sink)),
      cells_(memory_.bytes().first(cells_for(*device_, cells) * cell_bytes), cell_bytes),
      channel_(device_->own(verbs().create_comp_channel(device_->context()), verbs().destroy_comp_channel,
                            "make a completion channel", "ibv_create_comp_channel")) {
    device_->never_block(channel_->fd);
    const int entries = std::min(completion_entries, device_->limits().max_cqe);
    const int vector = rank % std::max(device_->context()->num_comp_vectors, 1);
    completions_ = device_->own(verbs().create_cq(device_->context(), entries, nullptr, channel_.get(), vector),
                                verbs().destroy_cq, "make a completion queue", "ibv_create_cq");
    most_sends_ = static_cast<size_t>(entries) - cells_.count();

    ibv_srq_init_attr request{};
    request.attr.max_wr = static_cast<uint32_t>(cells_.count());
    request.attr.max_sge = 1;
    receives_ = device_->own(verbs().create_srq(device_->domain(), &request), verbs().destroy_srq,
                             "make a shared receive queue", "ibv_create_srq");
    post_receives();
}

void DeviceQueues::post_receives() {
    while (cells_.available() >= receive_batch) {
        std::array<ibv_sge, receive_batch> entries{};
        std::array<ibv_recv_wr, receive_batch> chain{};
        for (size_t i = 0; i < receive_batch; ++i) {
            entries[i] = {address_of(cells_.take().release()), cell_bytes, registration_->lkey};
            chain[i] = {entries[i].addr, i + 1 < receive_batch ? &chain[i + 1] : nullptr, &entries[i], 1};
        }
        ibv_recv_wr* refused = nullptr;
        if (const int code = ibv_post_srq_recv(receives(), chain.data(), &refused)) {
            throw device_->error("post a receive", "ibv_post_srq_recv", code);
        }
        posted_ += receive_batch;
    }
}

std::span<const ibv_wc> DeviceQueues::poll(std::span<ibv_wc> room) {
    post_receives();
    const int count = ibv_poll_cq(completions(), static_cast<int>(room.size()), room.data());
    if (count < 0) throw device_->error("take completions", "ibv_poll_cq", EIO);
    return room.first(static_cast<size_t>(count));
}

Buffer DeviceQueues::take_cell(const ibv_wc& completion) {
    --posted_;
    return cells_.adopt(memory_.bytes().subspan(completion.wr_id - address_of(memory_.bytes().data())).data());
}

int DeviceQueues::arm() {
    if (!std::exchange(armed_, true)) {
        if (const int code = ibv_req_notify_cq(completions(), 0)) {
            throw device_->error("ask for an event", "ibv_req_notify_cq", code);
        }
    }
    return channel_->fd;
}

void DeviceQueues::take_event() {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (!armed_ || verbs().get_cq_event(channel_.get(), &queue, &context) != 0) return;
    verbs().ack_cq_events(queue, 1);
    armed_ = false;
}

}  // namespace comm::rdma
