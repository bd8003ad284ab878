#include "tests/transport/rdma/mirror_cards.hpp"

#include <fmt/core.h>
#include <infiniband/verbs.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <deque>
#include <mutex>
#include <span>
#include <vector>

namespace mirror_cards {
namespace {

constexpr size_t completion_bytes = 64;
constexpr size_t segment_bytes = 16;

struct Cards {
    std::mutex mutex;
    Usage usage;
    std::array<ibv_device, count> devices{};
    std::array<ibv_device*, count + 1> list{};
};

Cards& cards() {
    static Cards all;
    return all;
}

// Counts as pinned while it lives. With the mutex.
class Pinned {
public:
    explicit Pinned(size_t bytes) : bytes_(bytes) { cards().usage.pinned_bytes += bytes_; }
    Pinned(const Pinned&) = delete;
    Pinned& operator=(const Pinned&) = delete;
    ~Pinned() { cards().usage.pinned_bytes -= bytes_; }

private:
    size_t bytes_;
};

struct Registration : ibv_mr {
    Pinned pinned;
};

struct CompletionQueue : ibv_cq {
    Pinned pinned;
    std::deque<ibv_wc> entries = {};

    void add(const ibv_wc& entry) {
        cards().usage.overruns += std::ssize(entries) >= cqe ? 1U : 0U;
        entries.push_back(entry);
    }
};

struct QueuePair : ibv_qp {
    Pinned pinned;
};

struct ReceiveQueue : ibv_srq {
    struct Receive {
        uint64_t id;
        uint64_t address;
    };
    // A send that waits for a receive, as after "receiver not ready".
    struct Send {
        ibv_qp* pair;
        std::vector<std::byte> bytes;
    };

    Pinned pinned;
    std::deque<Receive> receives = {};
    std::deque<Send> sends = {};

    void match() {
        for (; !receives.empty() && !sends.empty(); receives.pop_front(), sends.pop_front()) {
            const auto& [pair, bytes] = sends.front();
            std::ranges::copy(bytes, reinterpret_cast<std::byte*>(receives.front().address));
            ibv_wc arrival{};
            arrival.wr_id = receives.front().id;
            arrival.opcode = IBV_WC_RECV;
            arrival.byte_len = static_cast<uint32_t>(bytes.size());
            arrival.qp_num = pair->qp_num;
            static_cast<CompletionQueue*>(pair->recv_cq)->add(arrival);
        }
    }
};

// A request has a control and an address segment, then its inline data or its scatter list, in blocks of 64 bytes.
size_t queue_bytes(const ibv_qp_init_attr& request) {
    const ibv_qp_cap& room = request.cap;
    const size_t body = std::max<size_t>(room.max_inline_data + sizeof(uint32_t), room.max_send_sge * segment_bytes);
    const size_t sends = std::bit_ceil((2 * segment_bytes + body + 63) / 64 * 64 * room.max_send_wr);
    return sends + (request.srq != nullptr ? 0 : std::bit_ceil(room.max_recv_wr * room.max_recv_sge * segment_bytes));
}

template <class Object, class Base>
int destroy(Base* object) {
    const std::scoped_lock held(cards().mutex);
    delete static_cast<Object*>(object);
    return 0;
}

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
    const std::scoped_lock held(cards().mutex);
    for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
        std::vector<std::byte> bytes;
        for (const ibv_sge& part : std::span(request->sg_list, static_cast<size_t>(request->num_sge))) {
            const auto* const start = reinterpret_cast<const std::byte*>(part.addr);
            bytes.insert(bytes.end(), start, start + part.length);
        }
        if (pair->state != IBV_QPS_RTS || (request->opcode != IBV_WR_RDMA_WRITE && request->opcode != IBV_WR_SEND)) {
            *refused = request;
            return EINVAL;
        }
        if (request->opcode == IBV_WR_RDMA_WRITE) {
            std::ranges::copy(bytes, reinterpret_cast<std::byte*>(request->wr.rdma.remote_addr));
        } else {
            auto& queue = *static_cast<ReceiveQueue*>(pair->srq);
            queue.sends.push_back({pair, std::move(bytes)});
            queue.match();
        }
        if ((request->send_flags & IBV_SEND_SIGNALED) == 0) continue;
        ibv_wc done{};
        done.wr_id = request->wr_id;
        done.opcode = request->opcode == IBV_WR_SEND ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
        done.qp_num = pair->qp_num;
        static_cast<CompletionQueue*>(pair->send_cq)->add(done);
    }
    return 0;
}

int post_receive(ibv_srq* shared, ibv_recv_wr* first, ibv_recv_wr** /*refused*/) {
    const std::scoped_lock held(cards().mutex);
    auto& queue = *static_cast<ReceiveQueue*>(shared);
    for (const ibv_recv_wr* request = first; request != nullptr; request = request->next) {
        queue.receives.push_back({request->wr_id, request->sg_list->addr});
    }
    queue.match();
    return 0;
}

int poll(ibv_cq* queue, int most, ibv_wc* taken) {
    const std::scoped_lock held(cards().mutex);
    std::deque<ibv_wc>& entries = static_cast<CompletionQueue*>(queue)->entries;
    const ptrdiff_t length = std::min<ptrdiff_t>(most, std::ssize(entries));
    std::copy_n(entries.begin(), length, taken);
    entries.erase(entries.begin(), entries.begin() + length);
    return static_cast<int>(length);
}

uint16_t number_of(const ibv_context* context) {
    return static_cast<uint16_t>(context->device - cards().devices.data() + 1);
}

}  // namespace

Usage usage() {
    const std::scoped_lock held(cards().mutex);
    return cards().usage;
}

}  // namespace mirror_cards

using namespace mirror_cards;

// The parameters have the header's names.

ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

ibv_device** ibv_get_device_list(int* num_devices) {
    for (size_t index = 0; index < count; ++index) {
        ibv_device& device = *(cards().list[index] = &cards().devices[index]);
        device.transport_type = IBV_TRANSPORT_IB;
        fmt::format_to(device.name, "mirror{}", index);
    }
    *num_devices = count;
    return cards().list.data();
}

void ibv_free_device_list(ibv_device** /*list*/) {}

ibv_context* ibv_open_device(ibv_device* device) {
    auto* const context = new ibv_context{};
    context->device = device;
    context->async_fd = eventfd(0, EFD_CLOEXEC);
    context->ops.post_send = post_send;
    context->ops.post_srq_recv = post_receive;
    context->ops.poll_cq = mirror_cards::poll;
    context->ops.req_notify_cq = [](ibv_cq* /*queue*/, int /*solicited_only*/) { return 0; };
    return context;
}

int ibv_close_device(ibv_context* context) {
    close(context->async_fd);
    return destroy<ibv_context>(context);
}

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* device_attr) {
    *device_attr = {};
    device_attr->phys_port_cnt = 1;
    device_attr->max_qp = device_attr->max_cq = device_attr->max_srq = 1 << 17;
    device_attr->max_qp_wr = device_attr->max_srq_wr = 1 << 15;
    device_attr->max_cqe = 1 << 22;
    device_attr->max_sge = device_attr->max_srq_sge = 30;
    device_attr->max_mr_size = UINT64_MAX;
    return 0;
}

// The parentheses keep the header's macro away.
int(ibv_query_port)(ibv_context* context, uint8_t /*port_num*/, _compat_ibv_port_attr* port_attr) {
    auto& port = *reinterpret_cast<ibv_port_attr*>(port_attr);
    port.state = IBV_PORT_ACTIVE;
    port.link_layer = IBV_LINK_LAYER_INFINIBAND;
    port.active_mtu = IBV_MTU_4096;
    port.lid = number_of(context);
    port.gid_tbl_len = port.pkey_tbl_len = 1;
    return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t /*max_entries*/, uint32_t /*flags*/,
                             size_t /*entry_size*/) {
    *entries = {};
    entries->port_num = 1;
    entries->gid_type = IBV_GID_TYPE_IB;
    entries->gid.global = {htobe64(uint64_t{0xfe80} << 48), htobe64(number_of(context))};
    return 1;
}

int ibv_query_pkey(ibv_context* /*context*/, uint8_t /*port_num*/, int /*index*/, __be16* pkey) {
    *pkey = 0xffff;
    return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context, 0}; }
int ibv_dealloc_pd(ibv_pd* pd) { return destroy<ibv_pd>(pd); }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t /*iova*/, unsigned /*access*/) {
    const std::scoped_lock held(cards().mutex);
    return new Registration{{pd->context, pd, addr, length, 0, 1, 1}, Pinned(length)};
}

int ibv_dereg_mr(ibv_mr* mr) { return destroy<Registration>(mr); }

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    return new ibv_comp_channel{context, eventfd(0, EFD_CLOEXEC), 0};
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    close(channel->fd);
    return destroy<ibv_comp_channel>(channel);
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* /*cq_context*/, ibv_comp_channel* /*channel*/,
                      int /*comp_vector*/) {
    const std::scoped_lock held(cards().mutex);
    // One entry always stays empty.
    const size_t entries = std::bit_ceil(static_cast<size_t>(cqe) + 1);
    auto* const queue = new CompletionQueue{{}, Pinned(entries * completion_bytes)};
    queue->context = context;
    queue->cqe = static_cast<int>(entries - 1);
    return queue;
}

int ibv_destroy_cq(ibv_cq* cq) { return destroy<CompletionQueue>(cq); }

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
    const std::scoped_lock held(cards().mutex);
    const size_t entry = std::bit_ceil((1 + srq_init_attr->attr.max_sge) * segment_bytes);
    auto* const queue = new ReceiveQueue{{}, Pinned(std::bit_ceil(srq_init_attr->attr.max_wr + 1) * entry)};
    queue->context = pd->context;
    return queue;
}

int ibv_destroy_srq(ibv_srq* srq) { return destroy<ReceiveQueue>(srq); }

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    const std::scoped_lock held(cards().mutex);
    auto* const pair = new QueuePair{{}, Pinned(queue_bytes(*qp_init_attr))};
    pair->context = pd->context;
    pair->send_cq = qp_init_attr->send_cq;
    pair->recv_cq = qp_init_attr->recv_cq;
    pair->srq = qp_init_attr->srq;
    pair->qp_num = static_cast<uint32_t>(++cards().usage.queue_pairs_ever_made);
    ++cards().usage.queue_pairs;
    return pair;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*attr_mask*/) {
    const std::scoped_lock held(cards().mutex);
    qp->state = attr->qp_state;
    return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
    const std::scoped_lock held(cards().mutex);
    std::erase_if(static_cast<ReceiveQueue*>(qp->srq)->sends, [&](const auto& send) { return send.pair == qp; });
    --cards().usage.queue_pairs;
    delete static_cast<QueuePair*>(qp);
    return 0;
}
