#include "tests/transport/rdma/shim.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <optional>
#include <utility>

namespace shim {
namespace {

struct Registration {
    ibv_mr* region;  // null once it is gone
    uintptr_t start;
    uintptr_t end;
};

struct State {
    std::mutex mutex;
    std::vector<QueuePair> pairs;
    size_t pairs_made = 0;
    std::vector<Registration> registrations;
    std::optional<uint32_t> inline_limit;
    std::function<int()> before_routing;
    std::atomic<decltype(ibv_context_ops::post_send)> providers_post_send;
};

State& state() {
    static State one;
    return one;
}

void* find_real(const char* name) { return dlsym(dlopen("libibverbs.so.1", RTLD_NOW), name); }
#define REAL(name)                                        \
    ([] {                                                 \
        static void* const real = find_real(#name);       \
        return reinterpret_cast<decltype(&(name))>(real); \
    }())

// With the mutex.
QueuePair& record_of(ibv_qp* pair) { return *std::ranges::find(state().pairs, pair, &QueuePair::pair); }

bool put_in_error(ibv_qp* pair) {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    return REAL(ibv_modify_qp)(pair, &attributes, IBV_QP_STATE) == 0;
}

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
    size_t requests = 0;
    size_t bytes = 0;
    for (const ibv_send_wr* request = first; request != nullptr; request = request->next) {
        ++requests;
        for (const ibv_sge& part : std::span(request->sg_list, static_cast<size_t>(request->num_sge)))
            bytes += part.length;
    }
    {
        const std::scoped_lock held(state().mutex);
        QueuePair& record = record_of(pair);
        record.requests_posted += requests;
        record.bytes_posted += bytes;
    }
    return state().providers_post_send.load()(pair, first, refused);
}

}  // namespace

std::vector<QueuePair> queue_pairs() {
    const std::scoped_lock held(state().mutex);
    return state().pairs;
}

size_t queue_pairs_ever_made() {
    const std::scoped_lock held(state().mutex);
    return state().pairs_made;
}

bool break_queue_pair(size_t choice) {
    const std::scoped_lock held(state().mutex);
    std::vector<ibv_qp*> connected;
    for (const QueuePair& record : state().pairs) {
        if (record.connected) connected.push_back(record.pair);
    }
    return !connected.empty() && put_in_error(connected[choice % connected.size()]);
}

void break_every_queue_pair() {
    const std::scoped_lock held(state().mutex);
    for (const QueuePair& record : state().pairs) put_in_error(record.pair);
}

void limit_inline_bytes(uint32_t bytes) {
    const std::scoped_lock held(state().mutex);
    state().inline_limit = bytes;
}

void before_routing(std::function<int()> step) {
    const std::scoped_lock held(state().mutex);
    state().before_routing = std::move(step);
}

Registrations registrations_of(std::span<const std::byte> memory) {
    const auto start = reinterpret_cast<uintptr_t>(memory.data());
    const std::scoped_lock held(state().mutex);
    Registrations found;
    for (const Registration& one : state().registrations) {
        if (one.end <= start || one.start >= start + memory.size()) continue;
        ++found.ever;
        if (one.region != nullptr) ++found.now;
    }
    return found;
}

}  // namespace shim

using shim::find_real;
using shim::state;

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    const std::scoped_lock held(state().mutex);
    uint32_t& inline_bytes = qp_init_attr->cap.max_inline_data;
    const uint32_t asked = inline_bytes;
    if (asked > state().inline_limit.value_or(asked)) {
        errno = EINVAL;
        return nullptr;
    }
    ibv_qp* const pair = REAL(ibv_create_qp)(pd, qp_init_attr);
    if (pair == nullptr) return nullptr;
    if (state().inline_limit) inline_bytes = asked;
    state().pairs.push_back({.pair = pair, .inline_bytes = inline_bytes});
    ++state().pairs_made;
    // Posting is an inline function, which reaches the provider through the context.
    auto& posts = pd->context->ops.post_send;
    if (posts != shim::post_send) state().providers_post_send = std::exchange(posts, shim::post_send);
    return pair;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    const bool moves = (attr_mask & IBV_QP_STATE) != 0;
    std::unique_lock held(state().mutex);
    if (const auto step = state().before_routing; step && moves && attr->qp_state == IBV_QPS_RTR) {
        held.unlock();
        if (const int code = step()) return code;
        held.lock();
    }
    const int code = REAL(ibv_modify_qp)(qp, attr, attr_mask);
    if (code == 0 && moves) shim::record_of(qp).connected = attr->qp_state == IBV_QPS_RTS;
    return code;
}

int ibv_destroy_qp(ibv_qp* qp) {
    {
        const std::scoped_lock held(state().mutex);
        std::erase_if(state().pairs, [&](const shim::QueuePair& record) { return record.pair == qp; });
    }
    return REAL(ibv_destroy_qp)(qp);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
    ibv_mr* const region = REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
    if (region == nullptr) return nullptr;
    const auto start = reinterpret_cast<uintptr_t>(addr);
    const std::scoped_lock held(state().mutex);
    state().registrations.push_back({region, start, start + length});
    return region;
}

int ibv_dereg_mr(ibv_mr* mr) {
    const std::scoped_lock held(state().mutex);
    const auto found = std::ranges::find(state().registrations, mr, &shim::Registration::region);
    const int code = REAL(ibv_dereg_mr)(mr);
    if (code == 0 && found != state().registrations.end()) found->region = nullptr;
    return code;
}
