#include "lib/transport/rdma/queue_pair.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "lib/base/system.hpp"

namespace comm::rdma {
namespace {

constexpr uint64_t signal_interval = 16;
constexpr uint32_t least_depth = 32;  // so that a full queue always holds a signalled write, or a batch of receives
constexpr uint32_t packet_number_mask = 0xffffff;
// 7 means without end: always for a receiver that is not ready, and on Soft-RoCE for lost packets too.
constexpr uint8_t retries_when_lost = 6;
constexpr uint8_t retries_when_not_ready = 7;

uint32_t at_most(uint32_t wanted, int limit) { return std::min(wanted, static_cast<uint32_t>(limit)); }

ibv_ah_attr route(const Port& port, const PortAddress& peer, const Settings& settings) {
    ibv_ah_attr path{};
    path.dlid = peer.lid;
    path.sl = static_cast<uint8_t>(settings.ib_sl);
    path.port_num = port.number;
    if (port.address.needs_header != 0 || peer.needs_header != 0 || !port.address.shares_subnet(peer)) {
        path.is_global = 1;
        path.grh.dgid = std::bit_cast<ibv_gid>(peer.gid);
        path.grh.sgid_index = port.gid_index;
        path.grh.hop_limit = 255;
        path.grh.traffic_class = static_cast<uint8_t>(settings.ib_tc);
    }
    return path;
}

}  // namespace

QueuePair::Builder& QueuePair::Builder::sends(uint32_t depth) {
    wanted_.max_send_wr = at_most(depth, port_->device->limits().max_qp_wr);
    return *this;
}

QueuePair::Builder& QueuePair::Builder::receives(uint32_t depth) {
    wanted_.max_recv_wr = at_most(depth, port_->device->limits().max_qp_wr);
    return *this;
}

QueuePair::Builder& QueuePair::Builder::scatter_entries(uint32_t entries) {
    wanted_.max_send_sge = wanted_.max_recv_sge = at_most(entries, port_->device->limits().max_sge);
    return *this;
}

QueuePair::Builder& QueuePair::Builder::inline_bytes(uint32_t bytes) {
    wanted_.max_inline_data = bytes;
    return *this;
}

QueuePair::Builder& QueuePair::Builder::for_reads() {
    access_ = IBV_ACCESS_REMOTE_READ;
    return *this;
}

QueuePair QueuePair::Builder::build() const {
    const Device& device = *port_->device;
    QueuePair made(*port_);
    made.channel_ = device.own(verbs().create_comp_channel(device.context()), verbs().destroy_comp_channel,
                               "make a completion channel", "ibv_create_comp_channel");
    device.never_block(made.channel_->fd);

    // Room for every request at once: after an error even the unsignalled ones complete.
    const auto entries = static_cast<int>(wanted_.max_send_wr + wanted_.max_recv_wr);
    const auto vectors = static_cast<uint64_t>(std::max(device.context()->num_comp_vectors, 1));
    const auto vector = static_cast<int>(random_number() % vectors);
    made.completions_ = device.own(verbs().create_cq(device.context(), entries, nullptr, made.channel_.get(), vector),
                                   verbs().destroy_cq, "make a completion queue", "ibv_create_cq");

    ibv_qp_init_attr request{};
    request.send_cq = request.recv_cq = made.completions_.get();
    request.qp_type = IBV_QPT_RC;
    ibv_qp* pair = nullptr;
    // No query tells how much a device can inline, so ask for less until it agrees.
    for (uint32_t inlined = wanted_.max_inline_data;; inlined /= 2) {
        request.cap = wanted_;
        request.cap.max_inline_data = inlined;
        pair = verbs().create_qp(device.domain(), &request);
        if (pair != nullptr || inlined == 0) break;
    }
    made.pair_ = device.own(pair, verbs().destroy_qp, "make a queue pair", "ibv_create_qp");
    // Deeper queues than we asked for could overrun the completion queue.
    made.granted_ = request.cap;
    made.granted_.max_send_wr = std::min(request.cap.max_send_wr, wanted_.max_send_wr);
    made.granted_.max_recv_wr = std::min(request.cap.max_recv_wr, wanted_.max_recv_wr);
    if (std::min(made.granted_.max_send_wr, made.granted_.max_recv_wr) < least_depth) {
        throw Error(COMM_ERR_SYSTEM, "the queues of {} hold fewer than {} requests", device.name(), least_depth);
    }
    made.endpoint_ = {port_->address, 0, pair->qp_num, static_cast<uint32_t>(random_number()) & packet_number_mask};

    ibv_qp_attr initial{};
    initial.qp_state = IBV_QPS_INIT;
    initial.pkey_index = port_->pkey_index;
    initial.port_num = port_->number;
    initial.qp_access_flags = access_;
    made.modify(initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "set up a queue pair");
    made.post_receives(made.granted_.max_recv_wr);
    return made;
}

void QueuePair::modify(ibv_qp_attr attributes, int mask, const char* action) {
    if (const int code = verbs().modify_qp(pair_.get(), &attributes, mask | IBV_QP_STATE)) {
        throw port_->device->error(action, "ibv_modify_qp", code);
    }
}

void QueuePair::connect(const Endpoint& peer, const Settings& settings) {
    ibv_qp_attr receiving{};
    receiving.qp_state = IBV_QPS_RTR;
    receiving.ah_attr = route(*port_, peer.address, settings);
    receiving.path_mtu = static_cast<ibv_mtu>(std::min(port_->address.mtu, peer.address.mtu));
    receiving.dest_qp_num = peer.number;
    receiving.rq_psn = peer.first_packet & packet_number_mask;
    receiving.max_dest_rd_atomic = 1;
    receiving.min_rnr_timer = 12;  // 0.64 ms
    modify(receiving,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
               IBV_QP_MIN_RNR_TIMER,
           "find a route to the peer's port");

    ibv_qp_attr sending{};
    sending.qp_state = IBV_QPS_RTS;
    sending.sq_psn = endpoint_.first_packet;
    sending.timeout = static_cast<uint8_t>(settings.ib_timeout);
    sending.retry_cnt = retries_when_lost;
    sending.rnr_retry = retries_when_not_ready;
    sending.max_rd_atomic = 1;
    modify(sending, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
           "make a queue pair ready to send");
}

void QueuePair::post(const Write& write) {
    if (failure_) return;
    ibv_sge source{reinterpret_cast<uintptr_t>(write.source.data()), static_cast<uint32_t>(write.source.size()),
                   write.source_key};
    ibv_send_wr request{};
    request.wr_id = ++posted_;
    request.sg_list = &source;
    request.num_sge = write.source.empty() ? 0 : 1;  // some cards read an entry of no bytes as 2 GiB
    request.opcode = write.immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    request.imm_data = write.immediate.value_or(0);
    request.wr.rdma.remote_addr = write.target;
    request.wr.rdma.rkey = write.target_key;
    if (!write.on_gpu && !write.source.empty() && write.source.size() <= granted_.max_inline_data)
        request.send_flags |= IBV_SEND_INLINE;
    if (write.signalled || posted_ - signalled_ >= signal_interval) {
        request.send_flags |= IBV_SEND_SIGNALED;
        signalled_ = posted_;
    }
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(pair_.get(), &request, &refused)) fail("post a write", "ibv_post_send", code);
}

void QueuePair::post_read(MutableBytes sink, uint32_t sink_key, uint64_t source, uint32_t source_key) {
    if (failure_) return;
    ibv_sge entry{reinterpret_cast<uintptr_t>(sink.data()), static_cast<uint32_t>(sink.size()), sink_key};
    ibv_send_wr request{};
    request.wr_id = signalled_ = ++posted_;
    request.sg_list = &entry;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_READ;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma.remote_addr = source;
    request.wr.rdma.rkey = source_key;
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(pair_.get(), &request, &refused)) fail("post a read", "ibv_post_send", code);
}

// A write with an immediate uses up a receive, which needs no buffer.
void QueuePair::post_receives(size_t count) {
    while (count > 0) {
        std::array<ibv_recv_wr, batch> chain{};
        const size_t length = std::min(count, batch);
        for (size_t index = 1; index < length; ++index) chain[index - 1].next = &chain[index];
        ibv_recv_wr* refused = nullptr;
        if (const int code = ibv_post_recv(pair_.get(), chain.data(), &refused)) {
            fail("post a receive", "ibv_post_recv", code);
        }
        count -= length;
    }
}

size_t QueuePair::poll(std::span<WriteCompletion, batch> completions) {
    if (receives_used_ >= batch && !failure_) post_receives(std::exchange(receives_used_, 0));
    std::array<ibv_wc, batch> entries;
    size_t landed = 0;
    while (landed < batch) {
        const auto wanted = static_cast<int>(batch - landed);
        const int count = ibv_poll_cq(completions_.get(), wanted, entries.data());
        if (count < 0) fail("take completions", "ibv_poll_cq", EIO);
        for (const ibv_wc& entry : std::span(entries).first(static_cast<size_t>(std::max(count, 0)))) {
            if (entry.status != IBV_WC_SUCCESS) {
                fail(entry.status);
            } else if (entry.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
                completions[landed++] = {entry.imm_data, entry.byte_len};
            } else {
                completed_ = entry.wr_id;
            }
        }
        if (count < wanted) break;
    }
    receives_used_ += landed;
    return landed;
}

int QueuePair::arm() {
    if (const int code = ibv_req_notify_cq(completions_.get(), 0)) fail("ask for an event", "ibv_req_notify_cq", code);
    return channel_->fd;
}

void QueuePair::disarm() {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (verbs().get_cq_event(channel_.get(), &queue, &context) == 0) verbs().ack_cq_events(queue, 1);
}

void QueuePair::reset() noexcept {
    if (!pair_ || pair_.get_deleter().inherited()) return;
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_RESET;
    if (verbs().modify_qp(pair_.get(), &attributes, IBV_QP_STATE) != 0) pair_.reset();
}

void QueuePair::fail(const char* action, const char* call, int code) {
    if (!failure_) failure_ = port_->device->error(action, call, code);
}

// An error flushes both queues, in no fixed order, so the completion that tells the cause may not be the first.
void QueuePair::fail(ibv_wc_status status) {
    if (cause_known_) return;
    cause_known_ = status != IBV_WC_WR_FLUSH_ERR;
    if (status == IBV_WC_RETRY_EXC_ERR) {
        failure_ =
            Error(COMM_ERR_PEER_LOST,
                  "RDMA writes on {} get no answer: {} (check the peer and the fabric, or raise COMM_IB_TIMEOUT)",
                  port_->name(), verbs().wc_status_str(status));
    } else {
        failure_ = Error(COMM_ERR_SYSTEM, "the queue pair on {} went into the error state: {}", port_->name(),
                         verbs().wc_status_str(status));
    }
}

}  // namespace comm::rdma
