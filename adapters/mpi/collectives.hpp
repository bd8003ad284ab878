// Each MPI collective in terms of libcomm's. One function serves the blocking, non-blocking, persistent and large-count
// forms, and returns false if the call is to be passed on.
//
// Data that is only moved goes as bytes, since ranks may describe it by different datatypes. An argument that the
// standard ignores on this rank is never looked at.
#pragma once

#include "call.hpp"

namespace comm::mpi {

// An array of counts or displacements, of either width.
class Integers {
public:
    explicit Integers(const int* narrow) : narrow_(narrow) {}
    explicit Integers(const Count* wide) : wide_(wide) {}

    Count operator[](int rank) const {
        if (narrow_ == nullptr && wide_ == nullptr) fail(err_arg);
        return narrow_ != nullptr ? narrow_[rank] : wide_[rank];
    }

private:
    const int* narrow_ = nullptr;
    const Count* wide_ = nullptr;
};

namespace detail {

// A rank's own block is both sent and received.
inline Block matching(Block block, size_t bytes) {
    if (block.bytes() != bytes) fail(err_truncate, "a collective's send and receive arguments give different lengths");
    return block;
}

inline auto uneven(const void* buffer, Integers counts, Integers displacements, Datatype type) {
    return [=](int rank) { return Block(buffer, counts[rank], type).after_elements(displacements[rank]); };
}

// The displacements are in bytes.
inline auto uneven(const void* buffer, Integers counts, Integers displacements, const Datatype* types) {
    return [=](int rank) {
        if (types == nullptr) fail(err_arg);
        if (is_in_place(buffer)) fail(err_buffer);
        return Block(displaced(buffer, displacements[rank]), counts[rank], types[rank]);
    };
}

inline size_t own_offset(const Call& call, const Block& each) {
    return each.bytes() * static_cast<size_t>(call.rank());
}

// libcomm has each reduction twice, with the same arguments around those that name the operation.
template <auto native, auto custom, class... Rest>
bool reduce_by(Call& call, const Reduction& reduction, Block input, Block output, size_t offset, size_t count,
               Rest... rest) {
    const auto [from, to] = call.place(input, output, offset);
    if (reduction.native()) [[likely]] {
        return call.made(
            native(from, to, count, reduction.dtype(), reduction.op(), rest..., call.comm(), call.stream()));
    }
    const Reduction::Custom function = reduction.custom();
    return call.made(custom(from, to, count, &function, rest..., call.comm(), call.stream()));
}

}  // namespace detail

inline bool barrier(Call& call) { return call.made(comm_barrier(call.comm())); }

inline bool bcast(Call& call, void* buffer, Count count, Datatype type, int root) {
    const bool sends = call.is_root(root);
    const Block block(buffer, count, type);
    if (!call.takes(block.bytes())) return false;
    const auto [from, to] = sends ? call.place(block, Block()) : call.place(Block(), block);
    void* const data = sends ? const_cast<std::byte*>(from) : to;
    return call.made(comm_broadcast(data, data, block.bytes(), COMM_UINT8, root, call.comm(), call.stream()));
}

inline bool allgather(Call& call, const void* send, Count send_count, Datatype send_type, void* recv, Count recv_count,
                      Datatype recv_type) {
    const Block each(recv, recv_count, recv_type);
    const Block mine = is_in_place(send) ? each.after_blocks(call.rank())
                                         : detail::matching({send, send_count, send_type}, each.bytes());
    const Block all = each.times(call.size());
    if (!call.takes(all.bytes())) return false;
    const auto [from, to] = call.place(mine, all, detail::own_offset(call, each));
    return call.made(comm_allgather(from, to, each.bytes(), COMM_UINT8, call.comm(), call.stream()));
}

inline bool gather(Call& call, const void* send, Count send_count, Datatype send_type, void* recv, Count recv_count,
                   Datatype recv_type, int root) {
    const bool receives = call.is_root(root);
    const Block each = receives ? Block(recv, recv_count, recv_type) : Block();
    const Block mine = receives && is_in_place(send) ? each.after_blocks(root) : Block(send, send_count, send_type);
    if (receives) detail::matching(mine, each.bytes());
    const auto [from, to] = call.place(mine, each.times(call.size()), detail::own_offset(call, each));
    return call.made(comm_gather(from, to, mine.bytes(), COMM_UINT8, root, call.comm(), call.stream()));
}

inline bool scatter(Call& call, const void* send, Count send_count, Datatype send_type, void* recv, Count recv_count,
                    Datatype recv_type, int root) {
    const bool sends = call.is_root(root);
    const bool in_place = sends && is_in_place(recv);
    const Block each = sends ? Block(send, send_count, send_type) : Block();
    const Block mine = in_place ? Block() : Block(recv, recv_count, recv_type);
    if (sends && !in_place) detail::matching(mine, each.bytes());
    const size_t offset = detail::own_offset(call, each);
    const auto [from, to] = call.place(each.times(call.size()), mine, offset);
    return call.made(comm_scatter(from, in_place ? displaced(from, static_cast<Count>(offset)) : to,
                                  sends ? each.bytes() : mine.bytes(), COMM_UINT8, root, call.comm(), call.stream()));
}

inline bool alltoall(Call& call, const void* send, Count send_count, Datatype send_type, void* recv, Count recv_count,
                     Datatype recv_type) {
    const Block each(recv, recv_count, recv_type);
    const Block sent = is_in_place(send) ? each : detail::matching({send, send_count, send_type}, each.bytes());
    const Block all = each.times(call.size());
    if (!call.takes(all.bytes())) return false;
    const auto [from, to] = call.place(sent.times(call.size()), all);
    return call.made(from == to ? comm_alltoall_in_place(to, each.bytes(), COMM_UINT8, call.comm(), call.stream())
                                : comm_alltoall(from, to, each.bytes(), COMM_UINT8, call.comm(), call.stream()));
}

inline bool allgatherv(Call& call, const void* send, Count send_count, Datatype send_type, void* recv,
                       Integers recv_counts, Integers displacements, Datatype recv_type) {
    const auto all = call.outputs(detail::uneven(recv, recv_counts, displacements, recv_type));
    const Block& own = all[static_cast<size_t>(call.rank())];
    const Block mine = is_in_place(send) ? own : detail::matching({send, send_count, send_type}, own.bytes());
    const auto [from, to] = call.place({&mine, 1}, all, mine.data() == own.data());
    return call.made(
        comm_allgatherv(from, to, call.output_counts(), call.output_offsets(), COMM_UINT8, call.comm(), call.stream()));
}

inline bool gatherv(Call& call, const void* send, Count send_count, Datatype send_type, void* recv,
                    Integers recv_counts, Integers displacements, Datatype recv_type, int root) {
    const bool receives = call.is_root(root);
    const auto all =
        receives ? call.outputs(detail::uneven(recv, recv_counts, displacements, recv_type)) : std::span<const Block>();
    const Block own = receives ? all[static_cast<size_t>(root)] : Block();
    const Block mine = receives && is_in_place(send) ? own : Block(send, send_count, send_type);
    if (receives) detail::matching(mine, own.bytes());
    const auto [from, to] = call.place({&mine, 1}, all, mine.data() == own.data());
    return call.made(comm_gatherv(from, mine.bytes(), to, call.output_counts(), call.output_offsets(), COMM_UINT8, root,
                                  call.comm(), call.stream()));
}

inline bool scatterv(Call& call, const void* send, Integers send_counts, Integers displacements, Datatype send_type,
                     void* recv, Count recv_count, Datatype recv_type, int root) {
    const bool sends = call.is_root(root);
    const bool in_place = sends && is_in_place(recv);
    // In place, the root's own block stays where it is, so it is left out.
    const auto block_of = [&, any = detail::uneven(send, send_counts, displacements, send_type)](int rank) {
        return in_place && rank == root ? Block() : any(rank);
    };
    const auto all = sends ? call.inputs(block_of) : std::span<const Block>();
    const Block mine = in_place ? Block() : Block(recv, recv_count, recv_type);
    if (sends) detail::matching(mine, all[static_cast<size_t>(root)].bytes());
    const auto [from, to] = call.place(all, {&mine, 1}, false);
    return call.made(comm_scatterv(from, call.input_counts(), call.input_offsets(), to, mine.bytes(), COMM_UINT8, root,
                                   call.comm(), call.stream()));
}

// With one datatype it is MPI_Alltoallv, and with one for each rank MPI_Alltoallw.
template <class Types>
bool alltoallv(Call& call, const void* send, Integers send_counts, Integers send_displacements, Types send_types,
               void* recv, Integers recv_counts, Integers recv_displacements, Types recv_types) {
    const auto outputs = call.outputs(detail::uneven(recv, recv_counts, recv_displacements, recv_types));
    const auto inputs =
        is_in_place(send) ? outputs : call.inputs(detail::uneven(send, send_counts, send_displacements, send_types));
    const auto own = static_cast<size_t>(call.rank());
    detail::matching(inputs[own], outputs[own].bytes());
    const auto [from, to] = call.place(inputs, outputs, false);
    return call.made(comm_alltoallv(from, call.input_counts(), call.input_offsets(), to, call.output_counts(),
                                    call.output_offsets(), COMM_UINT8, call.comm(), call.stream()));
}

inline bool allreduce(Call& call, const void* send, void* recv, Count count, Datatype type, Op op) {
    const Reduction reduction(type, op);
    if (!call.takes(reduction)) return false;
    const Block output(recv, count, reduction.type());
    const Block input = is_in_place(send) ? output : Block(send, count, reduction.type());
    return call.takes(input.bytes()) &&
           detail::reduce_by<comm_allreduce, comm_allreduce_custom>(call, reduction, input, output, 0, input.count());
}

inline bool reduce(Call& call, const void* send, void* recv, Count count, Datatype type, Op op, int root) {
    const bool receives = call.is_root(root);
    const Reduction reduction(type, op);
    if (!call.takes(reduction)) return false;
    const Block output = receives ? Block(recv, count, reduction.type()) : Block();
    const Block input = receives && is_in_place(send) ? output : Block(send, count, reduction.type());
    return call.takes(input.bytes()) &&
           detail::reduce_by<comm_reduce, comm_reduce_custom>(call, reduction, input, output, 0, input.count(), root);
}

inline bool scan(Call& call, const void* send, void* recv, Count count, Datatype type, Op op) {
    const Reduction reduction(type, op);
    if (!call.takes(reduction)) return false;
    const Block output(recv, count, reduction.type());
    const Block input = is_in_place(send) ? output : Block(send, count, reduction.type());
    return detail::reduce_by<comm_scan, comm_scan_custom>(call, reduction, input, output, 0, input.count());
}

inline bool exscan(Call& call, const void* send, void* recv, Count count, Datatype type, Op op) {
    const Reduction reduction(type, op);
    if (!call.takes(reduction)) return false;
    const Block output = call.rank() == 0 ? Block() : Block(recv, count, reduction.type());
    const Block input(is_in_place(send) ? recv : send, count, reduction.type());
    return detail::reduce_by<comm_exscan, comm_exscan_custom>(call, reduction, input, output, 0, input.count());
}

// In place, MPI wants the result at the start of the buffer and libcomm in the rank's own block. So it is staged.
inline bool reduce_scatter_block(Call& call, const void* send, void* recv, Count count, Datatype type, Op op) {
    const Reduction reduction(type, op);
    if (!call.takes(reduction)) return false;
    const Block output(recv, count, reduction.type());
    const Block input = (is_in_place(send) ? output : Block(send, count, reduction.type())).times(call.size());
    return call.takes(input.bytes()) &&
           detail::reduce_by<comm_reduce_scatter, comm_reduce_scatter_custom>(
               call, reduction, input, output, detail::own_offset(call, output), output.count());
}

inline bool reduce_scatter(Call& call, const void* send, void* recv, Integers counts, Datatype type, Op op) {
    const Reduction reduction(type, op);
    if (!call.takes(reduction)) return false;
    const void* const source = is_in_place(send) ? recv : send;
    const std::span<size_t> elements = call.count_for_each_rank();
    size_t total = 0;
    size_t offset = 0;
    for (int rank = 0; rank < call.size(); ++rank) {
        if (rank == call.rank()) offset = total * reduction.type().size;
        total += elements[static_cast<size_t>(rank)] = Block(source, counts[rank], reduction.type()).count();
    }
    // One block, since parts that are each contiguous may still have gaps between them.
    const Block input(source, static_cast<Count>(total), reduction.type());
    const auto [from, to] = call.place(input, Block(recv, counts[call.rank()], reduction.type()), offset);
    if (reduction.native()) {
        return call.made(comm_reduce_scatterv(from, elements.data(), nullptr, to, reduction.dtype(), reduction.op(),
                                              call.comm(), call.stream()));
    }
    const Reduction::Custom function = reduction.custom();
    return call.made(
        comm_reduce_scatterv_custom(from, elements.data(), nullptr, to, &function, call.comm(), call.stream()));
}

}  // namespace comm::mpi
