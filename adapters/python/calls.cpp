// The collectives, send and receive.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include "adapters/python/bindings.hpp"
#include "adapters/python/request.hpp"

namespace comm_python {
namespace {

using ArrayOnRoot = Unchecked<nb::detail::const_name("libcomm._types.ArrayOnRoot")>;
using Root = Unchecked<nb::detail::const_name("libcomm._types.Root")>;
using Sizes = Unchecked<nb::detail::const_name("libcomm._types.Sizes")>;
using Op = Unchecked<nb::detail::const_name("libcomm._types.Op")>;
using Weight = Unchecked<nb::detail::const_name("libcomm._types.Weight")>;
using Stream = Unchecked<nb::detail::const_name("libcomm._types.Stream")>;

void keep_place_of_refused(const std::shared_ptr<Handle>& handle) {
    Request* const group = Request::open();
    if (group == nullptr) return handle->refuse_collective();
    auto refusal = std::make_shared<Call>(handle, Call::Kind::collective);
    refusal->submit = [](const Call& c) {
        submit_refusal(c.comm);
        return COMM_OK;
    };
    group->batch.add(std::move(refusal));
}

// `build` fills in the call's arguments, and gives the function that submits it.
template <class Build>
void make(const Member& self, const char* name, nb::handle stream, Build build,
          Call::Kind kind = Call::Kind::collective) {
    self.handle->require_open();
    auto call = std::make_shared<Call>(self.handle, kind);
    try {
        try {
            call->take_stream(stream);
            call->submit = build(*call);
            call->finish();
        } catch (const Failure& failure) {
            refuse("{} on rank {}: {}", name, self.handle->rank, failure.what());
        }
    } catch (const std::exception&) {
        if (kind == Call::Kind::collective) keep_place_of_refused(self.handle);
        throw;
    }
    if (Request* const group = Request::open()) return group->batch.add(std::move(call));
    const auto request = std::make_shared<Request>();
    request->batch.add(std::move(call));
    request->run();
}

void require_length(const char* name, size_t elements, size_t needed) {
    if (elements != needed) refuse("{} has {} elements, but must have {}", name, elements, needed);
}

size_t for_all_ranks(const Call& call) { return call.count * static_cast<size_t>(call.handle->size); }

size_t own_count(const Call& call, const Blocks& blocks) {
    return blocks.counts[static_cast<size_t>(call.handle->rank)];
}

bool is_root(Call& call, Root root) {
    if (!nb::try_cast(root, call.peer)) refuse("root is {}, which is no rank", nb::repr(root).c_str());
    return call.peer == call.handle->rank;
}

void barrier(const Member& self) {
    make(self, "barrier", nb::none(), [](Call&) { return [](const Call& c) { return comm_barrier(c.comm); }; });
}

void allreduce(const Member& self, AnyArray send, AnyArray recv, Op op, Weight weight, Stream stream) {
    make(self, "allreduce", stream, [&](Call& call) {
        call.take_both(send, recv);
        call.take_op(op);
        call.take_weight(weight);
        return [](const Call& c) {
            if (c.reduction) return comm_allreduce_custom(c.send, c.recv, c.count, c.reduction, c.comm, c.stream);
            if (c.weight) return comm_allreduce_weighted(c.send, c.recv, c.count, c.dtype, c.weight, c.comm, c.stream);
            return comm_allreduce(c.send, c.recv, c.count, c.dtype, c.op, c.comm, c.stream);
        };
    });
}

void reduce(const Member& self, AnyArray send, AnyArray recv, Root root, Op op, Weight weight, Stream stream) {
    make(self, "reduce", stream, [&](Call& call) {
        if (is_root(call, root)) {
            call.take_both(send, recv);
        } else {
            call.count = call.take_send(send);
        }
        call.take_op(op);
        call.take_weight(weight);
        return [](const Call& c) {
            if (c.reduction) return comm_reduce_custom(c.send, c.recv, c.count, c.reduction, c.peer, c.comm, c.stream);
            if (c.weight)
                return comm_reduce_weighted(c.send, c.recv, c.count, c.dtype, c.weight, c.peer, c.comm, c.stream);
            return comm_reduce(c.send, c.recv, c.count, c.dtype, c.op, c.peer, c.comm, c.stream);
        };
    });
}

void reduce_scatter(const Member& self, AnyArray send, AnyArray recv, Op op, Weight weight, Stream stream) {
    make(self, "reduce_scatter", stream, [&](Call& call) {
        call.count = call.take_recv(recv);
        require_length("send", call.take_send(send), for_all_ranks(call));
        call.take_op(op);
        call.take_weight(weight);
        return [](const Call& c) {
            if (c.reduction) return comm_reduce_scatter_custom(c.send, c.recv, c.count, c.reduction, c.comm, c.stream);
            if (c.weight)
                return comm_reduce_scatter_weighted(c.send, c.recv, c.count, c.dtype, c.weight, c.comm, c.stream);
            return comm_reduce_scatter(c.send, c.recv, c.count, c.dtype, c.op, c.comm, c.stream);
        };
    });
}

void scan(const Member& self, AnyArray send, AnyArray recv, Op op, Stream stream) {
    make(self, "scan", stream, [&](Call& call) {
        call.take_both(send, recv);
        call.take_op(op);
        return [](const Call& c) {
            if (c.reduction) return comm_scan_custom(c.send, c.recv, c.count, c.reduction, c.comm, c.stream);
            return comm_scan(c.send, c.recv, c.count, c.dtype, c.op, c.comm, c.stream);
        };
    });
}

void exscan(const Member& self, AnyArray send, AnyArray recv, Op op, Stream stream) {
    make(self, "exscan", stream, [&](Call& call) {
        call.take_both(send, recv);
        call.take_op(op);
        return [](const Call& c) {
            if (c.reduction) return comm_exscan_custom(c.send, c.recv, c.count, c.reduction, c.comm, c.stream);
            return comm_exscan(c.send, c.recv, c.count, c.dtype, c.op, c.comm, c.stream);
        };
    });
}

void broadcast(const Member& self, ArrayOnRoot send, AnyArray recv, Root root, Stream stream) {
    make(self, "broadcast", stream, [&](Call& call) {
        if (is_root(call, root)) {
            call.take_source(send, recv);
        } else {
            call.count = recv.is_none() ? call.take_recv(send, "send") : call.take_recv(recv);
        }
        return [](const Call& c) { return comm_broadcast(c.send, c.recv, c.count, c.dtype, c.peer, c.comm, c.stream); };
    });
}

void gather(const Member& self, AnyArray send, AnyArray recv, Root root, Stream stream) {
    make(self, "gather", stream, [&](Call& call) {
        call.count = call.take_send(send);
        if (is_root(call, root)) require_length("recv", call.take_recv(recv), for_all_ranks(call));
        return [](const Call& c) { return comm_gather(c.send, c.recv, c.count, c.dtype, c.peer, c.comm, c.stream); };
    });
}

void scatter(const Member& self, ArrayOnRoot send, AnyArray recv, Root root, Stream stream) {
    make(self, "scatter", stream, [&](Call& call) {
        call.count = call.take_recv(recv);
        if (is_root(call, root)) require_length("send", call.take_send(send), for_all_ranks(call));
        return [](const Call& c) { return comm_scatter(c.send, c.recv, c.count, c.dtype, c.peer, c.comm, c.stream); };
    });
}

void allgather(const Member& self, AnyArray send, AnyArray recv, Stream stream) {
    make(self, "allgather", stream, [&](Call& call) {
        call.count = call.take_send(send);
        require_length("recv", call.take_recv(recv), for_all_ranks(call));
        return [](const Call& c) { return comm_allgather(c.send, c.recv, c.count, c.dtype, c.comm, c.stream); };
    });
}

void alltoall(const Member& self, AnyArray send, AnyArray recv, Stream stream) {
    make(self, "alltoall", stream, [&](Call& call) {
        call.take_both(send, recv);
        const auto ranks = static_cast<size_t>(self.handle->size);
        if (call.count % ranks != 0) refuse("send has {} elements, which {} ranks cannot share", call.count, ranks);
        call.count /= ranks;
        return [](const Call& c) {
            if (c.send == c.recv) return comm_alltoall_in_place(c.recv, c.count, c.dtype, c.comm, c.stream);
            return comm_alltoall(c.send, c.recv, c.count, c.dtype, c.comm, c.stream);
        };
    });
}

void allgatherv(const Member& self, AnyArray send, AnyArray recv, Sizes counts, Sizes offsets, Stream stream) {
    make(self, "allgatherv", stream, [&](Call& call) {
        call.recv_blocks = call.take_blocks(counts, offsets, call.take_recv(recv), "recv");
        require_length("send", call.take_send(send), own_count(call, call.recv_blocks));
        return [](const Call& c) {
            const auto& [lengths, starts] = c.recv_blocks;
            return comm_allgatherv(c.send, c.recv, lengths.data(), starts.data(), c.dtype, c.comm, c.stream);
        };
    });
}

void reduce_scatterv(const Member& self, AnyArray send, AnyArray recv, Sizes counts, Sizes offsets, Op op,
                     Stream stream) {
    make(self, "reduce_scatterv", stream, [&](Call& call) {
        call.send_blocks = call.take_blocks(counts, offsets, call.take_send(send), "send");
        require_length("recv", call.take_recv(recv), own_count(call, call.send_blocks));
        call.take_op(op);
        return [](const Call& c) {
            const auto& [lengths, starts] = c.send_blocks;
            if (c.reduction) {
                return comm_reduce_scatterv_custom(c.send, lengths.data(), starts.data(), c.recv, c.reduction, c.comm,
                                                   c.stream);
            }
            return comm_reduce_scatterv(c.send, lengths.data(), starts.data(), c.recv, c.dtype, c.op, c.comm, c.stream);
        };
    });
}

void gatherv(const Member& self, AnyArray send, AnyArray recv, Sizes counts, Sizes offsets, Root root, Stream stream) {
    make(self, "gatherv", stream, [&](Call& call) {
        call.count = call.take_send(send);
        if (is_root(call, root)) call.recv_blocks = call.take_blocks(counts, offsets, call.take_recv(recv), "recv");
        return [](const Call& c) {
            const auto& [lengths, starts] = c.recv_blocks;
            return comm_gatherv(c.send, c.count, c.recv, lengths.data(), starts.data(), c.dtype, c.peer, c.comm,
                                c.stream);
        };
    });
}

void scatterv(const Member& self, ArrayOnRoot send, AnyArray recv, Sizes counts, Sizes offsets, Root root,
              Stream stream) {
    make(self, "scatterv", stream, [&](Call& call) {
        call.count = call.take_recv(recv);
        if (is_root(call, root)) call.send_blocks = call.take_blocks(counts, offsets, call.take_send(send), "send");
        return [](const Call& c) {
            const auto& [lengths, starts] = c.send_blocks;
            return comm_scatterv(c.send, lengths.data(), starts.data(), c.recv, c.count, c.dtype, c.peer, c.comm,
                                 c.stream);
        };
    });
}

void alltoallv(const Member& self, AnyArray send, AnyArray recv, Sizes send_counts, Sizes recv_counts,
               Sizes send_offsets, Sizes recv_offsets, Stream stream) {
    make(self, "alltoallv", stream, [&](Call& call) {
        call.send_blocks = call.take_blocks(send_counts, send_offsets, call.take_send(send), "send");
        call.recv_blocks = call.take_blocks(recv_counts, recv_offsets, call.take_recv(recv), "recv");
        return [](const Call& c) {
            return comm_alltoallv(c.send, c.send_blocks.counts.data(), c.send_blocks.offsets.data(), c.recv,
                                  c.recv_blocks.counts.data(), c.recv_blocks.offsets.data(), c.dtype, c.comm, c.stream);
        };
    });
}

void send_message(const Member& self, AnyArray buffer, int peer, int tag, Stream stream) {
    const auto build = [&](Call& call) {
        call.count = call.take_send(buffer, "buffer");
        call.peer = peer;
        call.tag = tag;
        return [](const Call& c) { return comm_send(c.send, c.count, c.dtype, c.peer, c.tag, c.comm, c.stream); };
    };
    make(self, "send", stream, build, Call::Kind::message);
}

std::shared_ptr<Received> recv_message(const Member& self, AnyArray buffer, std::optional<int> source, int tag,
                                       bool shorter, bool standing, Stream stream) {
    auto received = std::make_shared<Received>();
    const auto build = [&](Call& call) {
        if (source == COMM_ANY_SOURCE) refuse("source is {}: give a rank, or None for any", *source);
        call.count = call.take_recv(buffer, "buffer");
        call.peer = source.value_or(COMM_ANY_SOURCE);
        call.tag = tag;
        call.flags = (shorter ? COMM_RECV_SHORTER : 0) | (standing ? COMM_RECV_STANDING : 0);
        *received = {{call.peer, call.count * call.element_bytes()}, call.element_bytes()};
        call.received = received;
        return [](const Call& c) {
            if (c.flags == 0 && c.peer != COMM_ANY_SOURCE)
                return comm_recv(c.recv, c.count, c.dtype, c.peer, c.tag, c.comm, c.stream);
            return comm_recv_with(c.recv, c.count, c.dtype, c.peer, c.tag, c.flags, &c.received->matched, c.comm,
                                  c.stream);
        };
    };
    make(self, "recv", stream, build, Call::Kind::message);
    return received;
}

}  // namespace

void bind_calls(nb::class_<Member>& member) {
    const auto optional = [](const char* name) { return nb::arg(name).none() = nb::none(); };
    // A collective must refuse None itself, to keep its place in the sequence. write_stubs.py hides that it takes it.
    const auto needed = [](const char* name) { return nb::arg(name).none(); };
    const auto send = needed("send");
    const auto recv = needed("recv");
    const auto counts = needed("counts");
    const nb::kw_only by_name;
    const auto in_place = optional("recv");
    const auto offsets = optional("offsets");
    const auto root = needed("root") = 0;
    const auto op = needed("op") = "sum";
    const auto weight = optional("weight");
    const auto tag = nb::arg("tag") = 0;
    const auto stream = optional("stream");

    member.def("barrier", barrier, "Returns once every rank has called it.");
    member.def("allreduce", allreduce, send, in_place, by_name, op, weight, stream,
               "Reduces the ranks' `send` into every rank's `recv`, or in place.");
    member.def("reduce", reduce, send, in_place, by_name, root, op, weight, stream,
               "Reduces the ranks' `send` into the root's `recv`, or in place.");
    member.def("reduce_scatter", reduce_scatter, send, recv, by_name, op, weight, stream,
               "Reduces the ranks' `send`, and gives each rank its block of the result.");
    member.def("scan", scan, send, in_place, by_name, op, stream,
               "Gives each rank the reduction of the ranks up to and with itself.");
    member.def("exscan", exscan, send, in_place, by_name, op, stream,
               "Gives each rank the reduction of the ranks below it. Rank 0's result is left as it is.");
    member.def("broadcast", broadcast, send, in_place, by_name, root, stream,
               "Copies the root's `send` to every rank's `recv`, or in place.");
    member.def("gather", gather, send, in_place, by_name, root, stream,
               "Puts the ranks' `send` in the root's `recv`, in rank order.");
    member.def("scatter", scatter, send, recv, by_name, root, stream,
               "Gives each rank its block of the root's `send`.");
    member.def("allgather", allgather, send, recv, by_name, stream,
               "Puts the ranks' `send` in every rank's `recv`, in rank order.");
    member.def("alltoall", alltoall, send, in_place, by_name, stream,
               "Sends each rank its block of `send`, and puts what they send in `recv`, or in place.");
    member.def("allgatherv", allgatherv, send, recv, counts, offsets, by_name, stream,
               "As allgather, with a count of elements for each rank. Without offsets the blocks are packed.");
    member.def("reduce_scatterv", reduce_scatterv, send, recv, counts, offsets, by_name, op, stream,
               "As reduce_scatter, with a count of elements for each rank.");
    member.def("gatherv", gatherv, send, in_place, optional("counts"), offsets, by_name, root, stream,
               "As gather, with a count of elements for each rank, which only the root needs.");
    member.def("scatterv", scatterv, send, recv, optional("counts"), offsets, by_name, root, stream,
               "As scatter, with a count of elements for each rank, which only the root needs.");
    member.def("alltoallv", alltoallv, send, recv, needed("send_counts"), needed("recv_counts"),
               optional("send_offsets"), optional("recv_offsets"), by_name, stream,
               "As alltoall, with a count of elements to and from each rank.");
    member.def("send", send_message, nb::arg("buffer"), nb::arg("peer"), by_name, tag, stream,
               "Sends a message, which is matched in order for each pair of ranks and tag.");
    member.def(
        "recv", recv_message, nb::arg("buffer"), optional("source"), by_name, tag, nb::arg("shorter") = false,
        nb::arg("standing") = false, stream,
        "Receives a message from `source`, or from any rank.\n\n"
        "It must fill the buffer, unless `shorter`. A `standing` receive has no timeout until it is waited for.");
}

}  // namespace comm_python
