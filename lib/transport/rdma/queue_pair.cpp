#include "lib/transport/rdma/queue_pair.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "lib/base/system.hpp"

namespace comm::rdma {
namespace {

constexpr size_t least_depth = 32;
constexpr uint32_t packet_number_mask = 0xffffff;
constexpr uint8_t retries_when_not_ready = 7;  // without end
constexpr int tries_to_find_a_route = 3;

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

Duration retry_time(const Settings& settings) {
    if (settings.ib_timeout == 0) return forever;
    return from_seconds(std::ldexp(4.096e-6, settings.ib_timeout) * (settings.ib_retry_count + 1));
}

ibv_send_wr& Chain::add(ibv_wr_opcode opcode, Span first, Span second) {
    ibv_send_wr& request = requests_[request_count_] = {};
    if (request_count_ > 0) requests_[request_count_ - 1].next = &request;
    ++request_count_;
    request.opcode = opcode;
    request.sg_list = &entries_[entry_count_];
    for (const Span& part : {first, second}) {
        if (part.bytes.empty()) continue;  // some cards read an entry of no bytes as 2 GiB
        entries_[entry_count_++] = {address_of(part.bytes.data()), static_cast<uint32_t>(part.bytes.size()), part.key};
        ++request.num_sge;
        bytes_ += part.bytes.size();
    }
    return request;
}

void Chain::write(Span source, uint64_t target, uint32_t target_key) {
    add(IBV_WR_RDMA_WRITE, source).wr.rdma = {target, target_key};
}

void Chain::read(Span sink, uint64_t source, uint32_t source_key) {
    add(IBV_WR_RDMA_READ, sink).wr.rdma = {source, source_key};
}

void Chain::send(Span first, Span second) { add(IBV_WR_SEND, first, second); }

void Chain::send_inline(Bytes bytes) { add(IBV_WR_SEND, {bytes}).send_flags = IBV_SEND_INLINE; }

// The two send queues of a peer's first rail take 16 KiB together.
QueuePair::QueuePair(DeviceQueues& queues, Port port, uint64_t serial, Role role)
    : queues_(&queues), port_(std::move(port)), serial_(serial) {
    const Device& device = queues.device();
    depth_ =
        std::min(role == Role::bulk ? 2 * least_depth : least_depth, static_cast<size_t>(device.limits().max_qp_wr));
    ibv_qp* const made = role == Role::messages
                             ? create_with_most_inline()
                             : create(std::min<uint32_t>(sizeof(Header), queues.most_inline.value_or(0)));
    pair_ = device.own(made, verbs().destroy_qp, "make a queue pair", "ibv_create_qp");
    if (depth_ < least_depth) {
        throw Error(COMM_ERR_SYSTEM, "the queues of {} hold fewer than {} requests", device.name(), least_depth);
    }
    endpoint_ = {pair_->qp_num, static_cast<uint32_t>(random_number()) & packet_number_mask};

    ibv_qp_attr initial{};
    initial.qp_state = IBV_QPS_INIT;
    initial.pkey_index = port_.pkey_index;
    initial.port_num = port_.number;
    initial.qp_access_flags = role == Role::flush ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    modify(initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "set up a queue pair");
}

// No query tells how much a device can inline, so its first queue pair searches for the most that it agrees to.
ibv_qp* QueuePair::create_with_most_inline() {
    ibv_qp* made = create(queues_->most_inline.value_or(wanted_inline));
    if (made == nullptr && !queues_->most_inline) {
        uint32_t agreed = 0;
        for (uint32_t refused = wanted_inline; refused - agreed > 1;) {
            const uint32_t middle = (agreed + refused) / 2;
            const Owner<ibv_qp> trial(create(middle), {verbs().destroy_qp});
            (trial ? agreed : refused) = middle;
        }
        made = create(agreed);
    }
    if (made != nullptr) queues_->most_inline = static_cast<uint32_t>(most_inline_);
    return made;
}

ibv_qp* QueuePair::create(uint32_t inline_bytes) {
    const Device& device = queues_->device();
    most_inline_ = inline_bytes;
    ibv_qp_init_attr request{};
    request.qp_context = std::bit_cast<void*>(serial_);
    request.send_cq = request.recv_cq = queues_->completions();
    request.srq = queues_->receives();
    request.qp_type = IBV_QPT_RC;
    request.cap.max_send_wr = static_cast<uint32_t>(depth_);
    request.cap.max_send_sge = 2;
    request.cap.max_inline_data = inline_bytes;
    return verbs().create_qp(device.domain(), &request);
}

void QueuePair::modify(ibv_qp_attr attributes, int mask, const char* action) {
    int code = ETIMEDOUT;
    for (int tries = 0; code == ETIMEDOUT && tries < tries_to_find_a_route; ++tries) {
        code = verbs().modify_qp(pair_.get(), &attributes, mask | IBV_QP_STATE);
    }
    if (code == 0) return;
    const Error error = port_.device->error(action, "ibv_modify_qp", code);
    throw Error(code == ETIMEDOUT ? COMM_ERR_PEER_LOST : error.status(), "{}", error.what());
}

void QueuePair::connect(const PortAddress& address, const Endpoint& peer, const Settings& settings) {
    ibv_qp_attr receiving{};
    receiving.qp_state = IBV_QPS_RTR;
    receiving.ah_attr = route(port_, address, settings);
    receiving.path_mtu = static_cast<ibv_mtu>(std::min(port_.address.mtu, address.mtu));
    receiving.dest_qp_num = peer.number;
    receiving.rq_psn = peer.first_packet & packet_number_mask;
    receiving.max_dest_rd_atomic = 1;
    receiving.min_rnr_timer = 8;  // 0.16 ms
    modify(receiving,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
               IBV_QP_MIN_RNR_TIMER,
           "find a route to the peer's port");

    ibv_qp_attr sending{};
    sending.qp_state = IBV_QPS_RTS;
    sending.sq_psn = endpoint_.first_packet;
    sending.timeout = static_cast<uint8_t>(settings.ib_timeout);
    sending.retry_cnt = static_cast<uint8_t>(settings.ib_retry_count);
    sending.rnr_retry = retries_when_not_ready;
    sending.max_rd_atomic = 1;
    modify(sending, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
           "make a queue pair ready to send");
}

// Every chain is signalled, so that what is in flight is known exactly, and an idle queue pair holds nothing.
Ticket QueuePair::post(Chain& chain) {
    in_flight_.push_back({chain.request_count_, chain.bytes_, std::move(chain.buffers_)});
    requests_ += chain.request_count_;
    queues_->sends += chain.request_count_;
    bytes_ += chain.bytes_;
    for (ibv_send_wr& request : std::span(chain.requests_).first(chain.request_count_)) request.wr_id = 2 * serial_ + 1;
    chain.requests_[chain.request_count_ - 1].send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(pair_.get(), chain.requests_.data(), &refused)) {
        fail(port_.device->error("post a request", "ibv_post_send", code));
    }
    return ++posted_;
}

void QueuePair::on_completion(ibv_wc_status status) {
    if (failure_) return;
    if (status == IBV_WC_SUCCESS) {
        ++completed_;
        return retire();
    }
    // Its connection may go on without it, so a first probe must not keep its room in the shared queue.
    if (!proven() && !idle()) retire();
    const char* const words = verbs().wc_status_str(status);
    fail(status == IBV_WC_RETRY_EXC_ERR
             ? Error(COMM_ERR_PEER_LOST,
                     "RDMA writes on {} get no answer: {} (check the peer and the fabric, or raise COMM_IB_TIMEOUT)",
                     port_.name(), words)
             : Error(COMM_ERR_PEER_LOST, "the queue pair on {} went into the error state: {}", port_.name(), words));
}

void QueuePair::retire() {
    const InFlight& oldest = in_flight_.front();
    requests_ -= oldest.requests;
    queues_->sends -= oldest.requests;
    bytes_ -= oldest.bytes;
    in_flight_.pop_front();
    refilling_ = bytes_ <= low_water;
}

void QueuePair::fail(const Error& error) {
    if (!failure_) failure_ = error;
}

void QueuePair::halt() noexcept {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    if (pair_) verbs().modify_qp(pair_.get(), &attributes, IBV_QP_STATE);
}

void QueuePair::destroy() noexcept {
    pair_.reset();
    while (!in_flight_.empty()) retire();
}

}  // namespace comm::rdma
