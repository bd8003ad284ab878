// The collectives, send and receive.
#include "lib/api/call_builder.hpp"
#include "lib/api/group.hpp"
#include "lib/api/stream_limits.hpp"

using namespace comm;

namespace {

template <class Build>
comm_status_t submit(CallKind kind, comm_t comm, void* stream, Build build) noexcept {
    const comm_status_t status = guarded([&] {
        Communicator& target = communicator(comm);
        breaking_without_memory(target, "to make a call", [&] {
            Call call(kind, target.engine().host(), stream);
            try {
                build(CallBuilder(target, call));
                target.place(call);
                if (call.on_stream) check_may_run_on_stream(call);
            } catch (const Error& error) {
                if (!is_message(kind)) dispatch_refusal(target);
                const CommInfo& info = target.info();
                throw info.error(error.status(),
                                 fmt::format("{} on {}: {}", name_of(kind), info.mention(info.rank), error.what()));
            }
            dispatch(target, call);
        });
    });
    if (status != COMM_OK) note_refusal();
    return status;
}

// In these, `how` is a BuiltIn or the caller's comm_reduction_t. An inclusive scan has the buffers of an allreduce.
void build_allreduce(CallBuilder& call, const void* send, void* recv, size_t count, auto how) {
    call.reduction(how);
    const size_t bytes = call.count(count, "count");
    call.input(send, bytes);
    call.output(recv, bytes);
    call.apart_or_in_place(0);
}

void build_reduce(CallBuilder& call, const void* send, void* recv, size_t count, auto how, int root) {
    call.reduction(how);
    const size_t bytes = call.count(count, "count");
    call.input(send, bytes);
    if (call.root(root)) call.output(recv, bytes);
    call.apart_or_in_place(0);
}

void build_reduce_scatter(CallBuilder& call, const void* send, void* recv, size_t recvcount, auto how) {
    call.reduction(how);
    const size_t block = call.count(recvcount, "recvcount", call.size());
    call.input(send, block * call.size());
    call.output(recv, block);
    call.apart_or_in_place(block * call.rank());
}

void build_reduce_scatterv(CallBuilder& call, const void* send, const size_t* sendcounts, const size_t* sendoffsets,
                           void* recv, auto how) {
    call.reduction(how);
    const Extent own = call.uneven_input(send, sendcounts, sendoffsets);
    call.output(recv, own.bytes);
    call.agree_on_counts();
    call.apart_or_in_place(own.offset);
}

void build_exscan(CallBuilder& call, const void* send, void* recv, size_t count, auto how) {
    call.reduction(how);
    const size_t bytes = call.count(count, "count");
    call.input(send, bytes);
    if (call.rank() > 0) call.output(recv, bytes);
    call.apart_or_in_place(0);
}

}  // namespace

comm_status_t comm_barrier(comm_t comm) {
    return submit(CallKind::barrier, comm, nullptr, [](CallBuilder) {});
}

comm_status_t comm_allreduce(const void* send, void* recv, size_t count, comm_dtype_t dtype, comm_op_t op, comm_t comm,
                             void* stream) {
    return submit(CallKind::allreduce, comm, stream,
                  [&](CallBuilder call) { build_allreduce(call, send, recv, count, BuiltIn{dtype, op}); });
}

comm_status_t comm_reduce(const void* send, void* recv, size_t count, comm_dtype_t dtype, comm_op_t op, int root,
                          comm_t comm, void* stream) {
    return submit(CallKind::reduce, comm, stream,
                  [&](CallBuilder call) { build_reduce(call, send, recv, count, BuiltIn{dtype, op}, root); });
}

comm_status_t comm_reduce_scatter(const void* send, void* recv, size_t recvcount, comm_dtype_t dtype, comm_op_t op,
                                  comm_t comm, void* stream) {
    return submit(CallKind::reduce_scatter, comm, stream,
                  [&](CallBuilder call) { build_reduce_scatter(call, send, recv, recvcount, BuiltIn{dtype, op}); });
}

comm_status_t comm_scan(const void* send, void* recv, size_t count, comm_dtype_t dtype, comm_op_t op, comm_t comm,
                        void* stream) {
    return submit(CallKind::scan, comm, stream,
                  [&](CallBuilder call) { build_allreduce(call, send, recv, count, BuiltIn{dtype, op}); });
}

comm_status_t comm_exscan(const void* send, void* recv, size_t count, comm_dtype_t dtype, comm_op_t op, comm_t comm,
                          void* stream) {
    return submit(CallKind::exscan, comm, stream,
                  [&](CallBuilder call) { build_exscan(call, send, recv, count, BuiltIn{dtype, op}); });
}

comm_status_t comm_allreduce_custom(const void* send, void* recv, size_t count, const comm_reduction_t* reduction,
                                    comm_t comm, void* stream) {
    return submit(CallKind::allreduce, comm, stream,
                  [&](CallBuilder call) { build_allreduce(call, send, recv, count, reduction); });
}

comm_status_t comm_reduce_custom(const void* send, void* recv, size_t count, const comm_reduction_t* reduction,
                                 int root, comm_t comm, void* stream) {
    return submit(CallKind::reduce, comm, stream,
                  [&](CallBuilder call) { build_reduce(call, send, recv, count, reduction, root); });
}

comm_status_t comm_reduce_scatter_custom(const void* send, void* recv, size_t recvcount,
                                         const comm_reduction_t* reduction, comm_t comm, void* stream) {
    return submit(CallKind::reduce_scatter, comm, stream,
                  [&](CallBuilder call) { build_reduce_scatter(call, send, recv, recvcount, reduction); });
}

comm_status_t comm_reduce_scatterv_custom(const void* send, const size_t* sendcounts, const size_t* sendoffsets,
                                          void* recv, const comm_reduction_t* reduction, comm_t comm, void* stream) {
    return submit(CallKind::reduce_scatterv, comm, stream, [&](CallBuilder call) {
        build_reduce_scatterv(call, send, sendcounts, sendoffsets, recv, reduction);
    });
}

comm_status_t comm_scan_custom(const void* send, void* recv, size_t count, const comm_reduction_t* reduction,
                               comm_t comm, void* stream) {
    return submit(CallKind::scan, comm, stream,
                  [&](CallBuilder call) { build_allreduce(call, send, recv, count, reduction); });
}

comm_status_t comm_exscan_custom(const void* send, void* recv, size_t count, const comm_reduction_t* reduction,
                                 comm_t comm, void* stream) {
    return submit(CallKind::exscan, comm, stream,
                  [&](CallBuilder call) { build_exscan(call, send, recv, count, reduction); });
}

comm_status_t comm_allreduce_weighted(const void* send, void* recv, size_t count, comm_dtype_t dtype,
                                      const void* weight, comm_t comm, void* stream) {
    return submit(CallKind::allreduce, comm, stream, [&](CallBuilder call) {
        build_allreduce(call, send, recv, count, BuiltIn{dtype, COMM_SUM});
        call.weigh(weight);
    });
}

comm_status_t comm_reduce_weighted(const void* send, void* recv, size_t count, comm_dtype_t dtype, const void* weight,
                                   int root, comm_t comm, void* stream) {
    return submit(CallKind::reduce, comm, stream, [&](CallBuilder call) {
        build_reduce(call, send, recv, count, BuiltIn{dtype, COMM_SUM}, root);
        call.weigh(weight);
    });
}

comm_status_t comm_reduce_scatter_weighted(const void* send, void* recv, size_t recvcount, comm_dtype_t dtype,
                                           const void* weight, comm_t comm, void* stream) {
    return submit(CallKind::reduce_scatter, comm, stream, [&](CallBuilder call) {
        build_reduce_scatter(call, send, recv, recvcount, BuiltIn{dtype, COMM_SUM});
        call.weigh(weight);
    });
}

comm_status_t comm_broadcast(const void* send, void* recv, size_t count, comm_dtype_t dtype, int root, comm_t comm,
                             void* stream) {
    return submit(CallKind::broadcast, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const size_t bytes = call.count(count, "count");
        if (call.root(root)) call.input(send, bytes);
        call.output(recv, bytes);
        call.apart_or_in_place(0);
    });
}

comm_status_t comm_gather(const void* send, void* recv, size_t sendcount, comm_dtype_t dtype, int root, comm_t comm,
                          void* stream) {
    return submit(CallKind::gather, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const size_t block = call.count(sendcount, "sendcount", call.size());
        call.input(send, block);
        if (call.root(root)) call.output(recv, block * call.size());
        call.apart_or_in_place(block * call.rank());
    });
}

comm_status_t comm_scatter(const void* send, void* recv, size_t recvcount, comm_dtype_t dtype, int root, comm_t comm,
                           void* stream) {
    return submit(CallKind::scatter, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const size_t block = call.count(recvcount, "recvcount", call.size());
        if (call.root(root)) call.input(send, block * call.size());
        call.output(recv, block);
        call.apart_or_in_place(block * call.rank());
    });
}

comm_status_t comm_allgather(const void* send, void* recv, size_t sendcount, comm_dtype_t dtype, comm_t comm,
                             void* stream) {
    return submit(CallKind::allgather, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const size_t block = call.count(sendcount, "sendcount", call.size());
        call.input(send, block);
        call.output(recv, block * call.size());
        call.apart_or_in_place(block * call.rank());
    });
}

comm_status_t comm_alltoall(const void* send, void* recv, size_t per_peer, comm_dtype_t dtype, comm_t comm,
                            void* stream) {
    return submit(CallKind::alltoall, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const size_t block = call.count(per_peer, "per_peer", call.size());
        call.input(send, block * call.size());
        call.output(recv, block * call.size());
        call.apart();
    });
}

comm_status_t comm_alltoall_in_place(void* buffer, size_t per_peer, comm_dtype_t dtype, comm_t comm, void* stream) {
    return submit(CallKind::alltoall, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const size_t block = call.count(per_peer, "per_peer", call.size());
        call.input(buffer, block * call.size(), "buffer");
        call.output(buffer, block * call.size(), "buffer");
        call.copy_input();
    });
}

comm_status_t comm_allgatherv(const void* send, void* recv, const size_t* recvcounts, const size_t* recvoffsets,
                              comm_dtype_t dtype, comm_t comm, void* stream) {
    return submit(CallKind::allgatherv, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const Extent own = call.uneven_output(recv, recvcounts, recvoffsets);
        call.input(send, own.bytes);
        call.agree_on_counts();
        call.apart_or_in_place(own.offset);
    });
}

comm_status_t comm_reduce_scatterv(const void* send, const size_t* sendcounts, const size_t* sendoffsets, void* recv,
                                   comm_dtype_t dtype, comm_op_t op, comm_t comm, void* stream) {
    return submit(CallKind::reduce_scatterv, comm, stream, [&](CallBuilder call) {
        build_reduce_scatterv(call, send, sendcounts, sendoffsets, recv, BuiltIn{dtype, op});
    });
}

comm_status_t comm_alltoallv(const void* send, const size_t* sendcounts, const size_t* sendoffsets, void* recv,
                             const size_t* recvcounts, const size_t* recvoffsets, comm_dtype_t dtype, comm_t comm,
                             void* stream) {
    return submit(CallKind::alltoallv, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const Extent from = call.uneven_input(send, sendcounts, sendoffsets);
        const Extent to = call.uneven_output(recv, recvcounts, recvoffsets);
        if (from.bytes != to.bytes)
            throw Error(COMM_ERR_ARGUMENT, "sendcounts and recvcounts differ for the rank itself");
        call.apart();
    });
}

comm_status_t comm_gatherv(const void* send, size_t sendcount, void* recv, const size_t* recvcounts,
                           const size_t* recvoffsets, comm_dtype_t dtype, int root, comm_t comm, void* stream) {
    return submit(CallKind::gatherv, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const size_t bytes = call.own_input(send, sendcount);
        if (!call.root(root)) return;
        const Extent own = call.uneven_output(recv, recvcounts, recvoffsets);
        if (own.bytes != bytes) throw Error(COMM_ERR_ARGUMENT, "sendcount and recvcounts differ for the root itself");
        call.apart_or_in_place(own.offset);
    });
}

comm_status_t comm_scatterv(const void* send, const size_t* sendcounts, const size_t* sendoffsets, void* recv,
                            size_t recvcount, comm_dtype_t dtype, int root, comm_t comm, void* stream) {
    return submit(CallKind::scatterv, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        const size_t bytes = call.own_output(recv, recvcount);
        if (!call.root(root)) return;
        const Extent own = call.uneven_input(send, sendcounts, sendoffsets);
        if (own.bytes != bytes) throw Error(COMM_ERR_ARGUMENT, "sendcounts and recvcount differ for the root itself");
        call.apart_or_in_place(own.offset);
    });
}

comm_status_t comm_send(const void* buffer, size_t count, comm_dtype_t dtype, int peer, int tag, comm_t comm,
                        void* stream) {
    return submit(CallKind::send, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        call.root(peer, "peer");
        call.tag(tag);
        call.input(buffer, call.count(count, "count"), "buffer");
    });
}

comm_status_t comm_recv(void* buffer, size_t count, comm_dtype_t dtype, int peer, int tag, comm_t comm, void* stream) {
    return submit(CallKind::recv, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        call.root(peer, "peer");
        call.tag(tag);
        call.output(buffer, call.count(count, "count"), "buffer");
    });
}

comm_status_t comm_recv_with(void* buffer, size_t count, comm_dtype_t dtype, int source, int tag, unsigned flags,
                             comm_received_t* received, comm_t comm, void* stream) {
    return submit(CallKind::recv, comm, stream, [&](CallBuilder call) {
        call.type(dtype);
        call.source(source, flags, received);
        call.tag(tag);
        call.output(buffer, call.count(count, "count"), "buffer");
    });
}
