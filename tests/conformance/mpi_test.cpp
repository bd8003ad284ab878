// Runs under mpirun, and holds each collective to MPI's result, for the types and operations that MPI has.

#include <comm/mpi.h>

#include <algorithm>
#include <map>

#include "tests/conformance/trial.hpp"

namespace conformance {
namespace {

using reference::Bytes;

std::map<comm_dtype_t, MPI_Datatype> mpi_types() {
    return {{COMM_INT8, MPI_INT8_T},     {COMM_UINT8, MPI_UINT8_T},   {COMM_INT16, MPI_INT16_T},
            {COMM_UINT16, MPI_UINT16_T}, {COMM_INT32, MPI_INT32_T},   {COMM_UINT32, MPI_UINT32_T},
            {COMM_INT64, MPI_INT64_T},   {COMM_UINT64, MPI_UINT64_T}, {COMM_FLOAT32, MPI_FLOAT},
            {COMM_FLOAT64, MPI_DOUBLE}};
}

std::map<comm_op_t, MPI_Op> mpi_operations() {
    return {{COMM_SUM, MPI_SUM},   {COMM_PROD, MPI_PROD}, {COMM_MIN, MPI_MIN},  {COMM_MAX, MPI_MAX},
            {COMM_BAND, MPI_BAND}, {COMM_BOR, MPI_BOR},   {COMM_BXOR, MPI_BXOR}};
}

std::vector<int> as_ints(const std::vector<size_t>& sizes) { return {sizes.begin(), sizes.end()}; }

// Turns `output` from what the buffer held before the call into what MPI leaves in it.
void call_mpi(const Call& call, const Layout& layout, const Bytes& input, Bytes& output) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype type = mpi_types().at(call.dtype);
    MPI_Op op = mpi_operations().at(call.op);
    const auto count = static_cast<int>(call.count);
    const void* send = input.data();
    void* recv = output.data();
    const auto sent = as_ints(layout.sent.counts);
    const auto sent_at = as_ints(layout.sent.offsets);
    const auto received = as_ints(layout.received.counts);
    const auto received_at = as_ints(layout.received.offsets);
    switch (call.kind) {
    case Kind::allreduce: MPI_Allreduce(send, recv, count, type, op, world); break;
    case Kind::reduce: MPI_Reduce(send, recv, count, type, op, call.root, world); break;
    case Kind::reduce_scatter: MPI_Reduce_scatter_block(send, recv, count, type, op, world); break;
    case Kind::reduce_scatterv: MPI_Reduce_scatter(send, recv, sent.data(), type, op, world); break;
    case Kind::gather: MPI_Gather(send, count, type, recv, count, type, call.root, world); break;
    case Kind::scatter: MPI_Scatter(send, count, type, recv, count, type, call.root, world); break;
    case Kind::allgather: MPI_Allgather(send, count, type, recv, count, type, world); break;
    case Kind::alltoall: MPI_Alltoall(send, count, type, recv, count, type, world); break;
    case Kind::broadcast:
        std::ranges::copy(input, output.begin());
        MPI_Bcast(recv, count, type, call.root, world);
        break;
    case Kind::allgatherv:
        MPI_Allgatherv(send, static_cast<int>(layout.input), type, recv, received.data(), received_at.data(), type,
                       world);
        break;
    case Kind::alltoallv:
        MPI_Alltoallv(send, sent.data(), sent_at.data(), type, recv, received.data(), received_at.data(), type, world);
        break;
    case Kind::gatherv:
        MPI_Gatherv(send, static_cast<int>(layout.input), type, recv, received.data(), received_at.data(), type,
                    call.root, world);
        break;
    case Kind::scatterv:
        MPI_Scatterv(send, sent.data(), sent_at.data(), type, recv, static_cast<int>(layout.output), type, call.root,
                     world);
        break;
    case Kind::scan: MPI_Scan(send, recv, count, type, op, world); break;
    case Kind::exscan: {
        Bytes undefined(input.size());  // on rank 0
        MPI_Exscan(send, layout.pieces.empty() ? undefined.data() : recv, count, type, op, world);
        break;
    }
    default: break;
    }
}

void compare(const Call& call, comm_t comm) {
    const Trial trial(call, comm);
    Bytes expected = trial.output();
    call_mpi(call, layout_of(call, comm_get_rank(comm), comm_get_size(comm)), trial.input(), expected);
    REQUIRE_OK(trial.submit());
    const std::string wrong = reference::difference(call.dtype, trial.output(), expected);
    CHECK_MESSAGE(wrong.empty(), describe(call), ": ", wrong);
}

TEST_CASE("results agree with MPI's") {
    MPI_Init(nullptr, nullptr);
    comm_t comm = nullptr;
    REQUIRE_OK(comm_init_mpi(&comm, MPI_COMM_WORLD, nullptr));
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    REQUIRE(comm_get_rank(comm) == rank);

    uint64_t turn = 0;
    for (const Kind kind : all_kinds()) {
        if (kind == Kind::barrier || kind == Kind::shift) continue;
        for (const auto& type : mpi_types()) {
            for (const auto op : reference::operations_on(type.first)) {
                if (op == COMM_AVG || (op != COMM_SUM && !is_reduction(kind))) continue;
                ++turn;
                compare({.kind = kind,
                         .count = std::array<size_t, 3>{5, 1000, 20'001}.at(turn % 3),
                         .dtype = type.first,
                         .op = op,
                         .root = static_cast<int>(turn / 3) % comm_get_size(comm),
                         .seed = kind == Kind::reduce_scatterv ? 2 * turn : turn},  // MPI has only packed blocks
                        comm);
            }
        }
    }
    REQUIRE_OK(comm_destroy(comm));
    MPI_Finalize();
}

}  // namespace
}  // namespace conformance
