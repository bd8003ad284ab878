// The commonest blocking calls in as few instructions as can be: plain elements in host memory, and a reduction of
// libcomm's own. Each makes the libcomm call that collectives.hpp would, or returns nothing and leaves the call to
// that.
#pragma once

#include <optional>

#include "collectives.hpp"

namespace comm::mpi {

template <auto collective>
struct For {};

using ShortcutStatus = std::optional<comm_status_t>;

namespace detail {

// 0 unless the elements are one run of bytes from the start of their buffer.
inline size_t plain_bytes(Count count, const Type* type) {
    const auto elements = static_cast<size_t>(count);
    return type != nullptr && elements <= type->most_plain ? elements * type->size : 0;
}

inline size_t plain_bytes(Count count, Datatype type) { return plain_bytes(count, known_types->find_fast(type)); }

// Not null, and neither MPI's MPI_IN_PLACE.
inline bool is_address(const void* buffer) { return reinterpret_cast<intptr_t>(buffer) > 1; }

inline bool apart(const void* send, size_t send_bytes, const void* recv, size_t recv_bytes) {
    const auto from = reinterpret_cast<uintptr_t>(send);
    const auto to = reinterpret_cast<uintptr_t>(recv);
    return is_address(send) && is_address(recv) && (from + send_bytes <= to || to + recv_bytes <= from);
}

inline std::optional<comm_op_t> native_op(Op op, const Type& type) {
    const Mpi::Operation* const known = pmpi.find_operation(op);
    return known != nullptr && (type.native & only(known->op)) != 0 ? std::optional(known->op) : std::nullopt;
}

}  // namespace detail

inline ShortcutStatus shortcut(For<barrier> /*collective*/, Communicator& communicator) {
    return comm_barrier(communicator.begin_shortcut());
}

inline ShortcutStatus shortcut(For<bcast> /*collective*/, Communicator& communicator, void* buffer, Count count,
                               Datatype type, int root) {
    const size_t bytes = detail::plain_bytes(count, type);
    if (bytes == 0 || !detail::is_address(buffer) || root < 0 || root >= communicator.size()) return {};
    return comm_broadcast(buffer, buffer, bytes, COMM_UINT8, root, communicator.begin_shortcut(), nullptr);
}

inline ShortcutStatus shortcut(For<allgather> /*collective*/, Communicator& communicator, const void* send,
                               Count send_count, Datatype send_type, void* recv, Count count, Datatype type) {
    const size_t bytes = detail::plain_bytes(count, type);
    const size_t all = bytes * static_cast<size_t>(communicator.size());
    if (bytes == 0 || send_count != count || send_type != type || !detail::apart(send, bytes, recv, all)) return {};
    return comm_allgather(send, recv, bytes, COMM_UINT8, communicator.begin_shortcut(), nullptr);
}

inline ShortcutStatus shortcut(For<alltoall> /*collective*/, Communicator& communicator, const void* send,
                               Count send_count, Datatype send_type, void* recv, Count count, Datatype type) {
    const size_t bytes = detail::plain_bytes(count, type);
    const size_t all = bytes * static_cast<size_t>(communicator.size());
    if (bytes == 0 || send_count != count || send_type != type || !detail::apart(send, all, recv, all)) return {};
    return comm_alltoall(send, recv, bytes, COMM_UINT8, communicator.begin_shortcut(), nullptr);
}

inline ShortcutStatus shortcut(For<allreduce> /*collective*/, Communicator& communicator, const void* send, void* recv,
                               Count count, Datatype datatype, Op op) {
    const Type* const type = known_types->find_fast(datatype);
    const size_t bytes = detail::plain_bytes(count, type);
    if (bytes == 0 || !(is_in_place(send) ? detail::is_address(recv) : detail::apart(send, bytes, recv, bytes)))
        return {};
    const std::optional<comm_op_t> native = detail::native_op(op, *type);
    if (!native) return {};
    return comm_allreduce(is_in_place(send) ? recv : send, recv, static_cast<size_t>(count), type->dtype, *native,
                          communicator.begin_shortcut(), nullptr);
}

inline ShortcutStatus shortcut(For<reduce_scatter_block> /*collective*/, Communicator& communicator, const void* send,
                               void* recv, Count count, Datatype datatype, Op op) {
    const Type* const type = known_types->find_fast(datatype);
    const size_t bytes = detail::plain_bytes(count, type);
    if (bytes == 0 || !detail::apart(send, bytes * static_cast<size_t>(communicator.size()), recv, bytes)) return {};
    const std::optional<comm_op_t> native = detail::native_op(op, *type);
    if (!native) return {};
    return comm_reduce_scatter(send, recv, static_cast<size_t>(count), type->dtype, *native,
                               communicator.begin_shortcut(), nullptr);
}

}  // namespace comm::mpi
