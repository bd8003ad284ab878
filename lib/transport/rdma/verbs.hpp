// libibverbs, opened at run time, and the owners of its objects.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "lib/base/descriptor.hpp"

namespace comm::rdma {

// The functions that libibverbs exports. Posting, polling and arming are absent: the header's inline functions reach
// the provider through the context. Its other wrappers, such as the macro ibv_reg_mr, would need linking.
class Verbs {
    // Converts to a pointer to any function.
    struct Symbol {
        void* address;
        template <class Function>
        operator Function*() const {
            return reinterpret_cast<Function*>(address);
        }
    };
    static void* open_library();
    [[nodiscard]] Symbol find(const char* name) const;

    void* library_ = open_library();

public:
    decltype(&ibv_is_fork_initialized) is_fork_initialized = find("ibv_is_fork_initialized");
    decltype(&ibv_fork_init) fork_init = find("ibv_fork_init");
    decltype(&ibv_get_device_list) get_device_list = find("ibv_get_device_list");
    decltype(&ibv_free_device_list) free_device_list = find("ibv_free_device_list");
    decltype(&ibv_open_device) open_device = find("ibv_open_device");
    decltype(&ibv_close_device) close_device = find("ibv_close_device");
    decltype(&ibv_query_device) query_device = find("ibv_query_device");
    decltype(&ibv_query_port) query_port = find("ibv_query_port");
    decltype(&_ibv_query_gid_table) query_gid_table = find("_ibv_query_gid_table");
    decltype(&ibv_query_pkey) query_pkey = find("ibv_query_pkey");
    decltype(&ibv_get_async_event) get_async_event = find("ibv_get_async_event");
    decltype(&ibv_ack_async_event) ack_async_event = find("ibv_ack_async_event");
    decltype(&ibv_alloc_pd) alloc_pd = find("ibv_alloc_pd");
    decltype(&ibv_dealloc_pd) dealloc_pd = find("ibv_dealloc_pd");
    decltype(&ibv_reg_mr_iova2) reg_mr_iova2 = find("ibv_reg_mr_iova2");
    decltype(&ibv_reg_dmabuf_mr) reg_dmabuf_mr = find("ibv_reg_dmabuf_mr");
    decltype(&ibv_dereg_mr) dereg_mr = find("ibv_dereg_mr");
    decltype(&ibv_create_comp_channel) create_comp_channel = find("ibv_create_comp_channel");
    decltype(&ibv_destroy_comp_channel) destroy_comp_channel = find("ibv_destroy_comp_channel");
    decltype(&ibv_create_cq) create_cq = find("ibv_create_cq");
    decltype(&ibv_destroy_cq) destroy_cq = find("ibv_destroy_cq");
    decltype(&ibv_get_cq_event) get_cq_event = find("ibv_get_cq_event");
    decltype(&ibv_ack_cq_events) ack_cq_events = find("ibv_ack_cq_events");
    decltype(&ibv_create_srq) create_srq = find("ibv_create_srq");
    decltype(&ibv_destroy_srq) destroy_srq = find("ibv_destroy_srq");
    decltype(&ibv_create_qp) create_qp = find("ibv_create_qp");
    decltype(&ibv_modify_qp) modify_qp = find("ibv_modify_qp");
    decltype(&ibv_destroy_qp) destroy_qp = find("ibv_destroy_qp");
    decltype(&ibv_event_type_str) event_type_str = find("ibv_event_type_str");
    decltype(&ibv_port_state_str) port_state_str = find("ibv_port_state_str");
    decltype(&ibv_wc_status_str) wc_status_str = find("ibv_wc_status_str");
};

// Throws COMM_ERR_UNSUPPORTED if the machine has no libibverbs, or too old a one.
const Verbs& verbs();

// A forked child shares its parent's verbs objects, so it must leave them alone.
template <class Object>
struct Destroyer {
    int (*destroy)(Object*) = nullptr;
    unsigned generation = fork_generation();

    [[nodiscard]] bool inherited() const { return generation != fork_generation(); }
    void operator()(Object* object) const {
        if (!inherited()) destroy(object);
    }
};

template <class Object>
using Owner = std::unique_ptr<Object, Destroyer<Object>>;

using MemoryRegion = Owner<ibv_mr>;

inline uint64_t address_of(const std::byte* memory) { return reinterpret_cast<uintptr_t>(memory); }

}  // namespace comm::rdma
