// The collectives, send and receive, and their operations.
#include <cstring>

#include "adapters/nccl/group.hpp"

namespace comm::nccl {
namespace {

struct Type {
    comm_dtype_t dtype;
    size_t bytes;
};

// Both in the order of NCCL's numbers.
constexpr auto types = std::to_array<Type>({{COMM_INT8, 1},
                                            {COMM_UINT8, 1},
                                            {COMM_INT32, 4},
                                            {COMM_UINT32, 4},
                                            {COMM_INT64, 8},
                                            {COMM_UINT64, 8},
                                            {COMM_FLOAT16, 2},
                                            {COMM_FLOAT32, 4},
                                            {COMM_FLOAT64, 8},
                                            {COMM_BFLOAT16, 2},
                                            {COMM_FLOAT8_E4M3, 1},
                                            {COMM_FLOAT8_E5M2, 1}});
constexpr std::array operations{COMM_SUM, COMM_PROD, COMM_MAX, COMM_MIN, COMM_AVG};

constexpr int scalar_on_device = 0;
constexpr int scalar_immediate = 1;
constexpr uintptr_t legacy_stream = 1;  // cudaStreamLegacy

Type type_of(int datatype) {
    if (static_cast<size_t>(datatype) < types.size()) return types[static_cast<size_t>(datatype)];
    throw Failure(Result::invalid_argument, "datatype is " + std::to_string(datatype) + ", which is no ncclDataType_t");
}

// To NCCL a null stream is CUDA's default one. libcomm takes it so only if a buffer is CUDA's, so it would block in a
// call that has none.
void* stream_for(const Communicator& communicator, size_t count, void* stream) {
    const bool unknown = stream == nullptr && count == 0 && communicator.device() != COMM_HOST;
    return unknown ? reinterpret_cast<void*>(legacy_stream) : stream;  // NOLINT(performance-no-int-to-ptr)
}

// A collective that is refused here must take its place in the sequence, as one that libcomm refuses does. Otherwise
// this rank's next call would be matched with the one that its peers went ahead with.
template <class Call>
Result collective(Communicator* communicator, size_t count, int datatype, void* stream, Call call) {
    return note_in_group(guarded([&] {
        const Hold comm = hold_for_call(communicator);
        comm_status_t status = COMM_OK;
        try {
            status = call(comm.get(), type_of(datatype).dtype, stream_for(*communicator, count, stream));
        } catch (const Failure&) {
            comm_allreduce(nullptr, nullptr, 0, static_cast<comm_dtype_t>(-1), COMM_SUM, comm.get(), nullptr);
            throw;
        }
        check(status);
    }));
}

// The `root` is there if the two functions take one.
Result reduction(auto* plain, auto* weighted, const void* send, void* recv, size_t count, int datatype, int op,
                 Communicator* communicator, void* stream, auto... root) {
    return collective(communicator, count, datatype, stream, [&](comm_t comm, comm_dtype_t dtype, void* on) {
        if (static_cast<size_t>(op) < operations.size()) {
            return plain(send, recv, count, dtype, operations[static_cast<size_t>(op)], root..., comm, on);
        }
        const Weight weight = communicator->operation(op);
        if (weight.datatype != datatype) {
            throw Failure(Result::invalid_argument, "op was created for another datatype than the call's");
        }
        const void* const scalar = weight.address != nullptr ? weight.address : weight.value.data();
        return weighted(send, recv, count, dtype, scalar, root..., comm, on);
    });
}

// The rest of it only tunes NCCL's own kernels.
void check_call_config(const CallConfig& config) {
    check_initialised(config.head, "config", "NCCL_COLLCONFIG_INITIALIZER");
    if (config.algorithms != nullptr && *config.algorithms != '\0' && config.force_algorithms != 0) {
        throw Failure(Result::invalid_usage,
                      "algSelection is not supported by libcomm: set forceAlgSelection to 0, or use COMM_ALGORITHM");
    }
    if (config.head.size >= sizeof config && config.launch_completion_event != nullptr) {
        throw Failure(Result::invalid_usage,
                      "launchCompletionEvent is not supported by libcomm: record an event after the call");
    }
}

Result configured(const CallConfig* config, Communicator* communicator, void* stream, auto* plain, auto... arguments) {
    try {
        if (config != nullptr) check_call_config(*config);
    } catch (...) {
        return collective(communicator, 0, 0, stream, [](comm_t, comm_dtype_t, void*) -> comm_status_t { throw; });
    }
    return plain(arguments..., communicator, stream);
}

template <class Call>
Result message(Communicator* communicator, size_t count, int datatype, void* stream, Call call) {
    return note_in_group(guarded([&] {
        const Hold comm = hold_for_call(communicator);
        check(call(comm.get(), type_of(datatype).dtype, stream_for(*communicator, count, stream)));
    }));
}

}  // namespace

NCCL_FUNCTION(Result, ncclAllReduce, const void* send, void* recv, size_t count, int datatype, int op,
              Communicator* communicator, void* stream) {
    return reduction(comm_allreduce, comm_allreduce_weighted, send, recv, count, datatype, op, communicator, stream);
}

NCCL_FUNCTION(Result, ncclReduce, const void* send, void* recv, size_t count, int datatype, int op, int root,
              Communicator* communicator, void* stream) {
    return reduction(comm_reduce, comm_reduce_weighted, send, recv, count, datatype, op, communicator, stream, root);
}

NCCL_FUNCTION(Result, ncclReduceScatter, const void* send, void* recv, size_t count, int datatype, int op,
              Communicator* communicator, void* stream) {
    return reduction(comm_reduce_scatter, comm_reduce_scatter_weighted, send, recv, count, datatype, op, communicator,
                     stream);
}

NCCL_FUNCTION(Result, ncclBroadcast, const void* send, void* recv, size_t count, int datatype, int root,
              Communicator* communicator, void* stream) {
    return collective(communicator, count, datatype, stream, [&](comm_t comm, comm_dtype_t dtype, void* on) {
        return comm_broadcast(send, recv, count, dtype, root, comm, on);
    });
}

NCCL_FUNCTION(Result, ncclBcast, void* buffer, size_t count, int datatype, int root, Communicator* communicator,
              void* stream) {
    return ncclBroadcast(buffer, buffer, count, datatype, root, communicator, stream);
}

NCCL_FUNCTION(Result, ncclGather, const void* send, void* recv, size_t count, int datatype, int root,
              Communicator* communicator, void* stream) {
    return collective(communicator, count, datatype, stream, [&](comm_t comm, comm_dtype_t dtype, void* on) {
        return comm_gather(send, recv, count, dtype, root, comm, on);
    });
}

NCCL_FUNCTION(Result, ncclScatter, const void* send, void* recv, size_t count, int datatype, int root,
              Communicator* communicator, void* stream) {
    return collective(communicator, count, datatype, stream, [&](comm_t comm, comm_dtype_t dtype, void* on) {
        return comm_scatter(send, recv, count, dtype, root, comm, on);
    });
}

NCCL_FUNCTION(Result, ncclAllGather, const void* send, void* recv, size_t count, int datatype,
              Communicator* communicator, void* stream) {
    return collective(communicator, count, datatype, stream, [&](comm_t comm, comm_dtype_t dtype, void* on) {
        return comm_allgather(send, recv, count, dtype, comm, on);
    });
}

// NCCL accepts this in place, and nccl-tests times that.
NCCL_FUNCTION(Result, ncclAlltoAll, const void* send, void* recv, size_t count, int datatype,
              Communicator* communicator, void* stream) {
    return collective(communicator, count, datatype, stream, [&](comm_t comm, comm_dtype_t dtype, void* on) {
        return send == recv ? comm_alltoall_in_place(recv, count, dtype, comm, on)
                            : comm_alltoall(send, recv, count, dtype, comm, on);
    });
}

NCCL_FUNCTION(Result, ncclAllReduceConfig, const void* send, void* recv, size_t count, int datatype, int op,
              Communicator* communicator, void* stream, const CallConfig* config) {
    return configured(config, communicator, stream, ncclAllReduce, send, recv, count, datatype, op);
}

NCCL_FUNCTION(Result, ncclReduceConfig, const void* send, void* recv, size_t count, int datatype, int op, int root,
              Communicator* communicator, void* stream, const CallConfig* config) {
    return configured(config, communicator, stream, ncclReduce, send, recv, count, datatype, op, root);
}

NCCL_FUNCTION(Result, ncclReduceScatterConfig, const void* send, void* recv, size_t count, int datatype, int op,
              Communicator* communicator, void* stream, const CallConfig* config) {
    return configured(config, communicator, stream, ncclReduceScatter, send, recv, count, datatype, op);
}

NCCL_FUNCTION(Result, ncclBroadcastConfig, const void* send, void* recv, size_t count, int datatype, int root,
              Communicator* communicator, void* stream, const CallConfig* config) {
    return configured(config, communicator, stream, ncclBroadcast, send, recv, count, datatype, root);
}

NCCL_FUNCTION(Result, ncclGatherConfig, const void* send, void* recv, size_t count, int datatype, int root,
              Communicator* communicator, void* stream, const CallConfig* config) {
    return configured(config, communicator, stream, ncclGather, send, recv, count, datatype, root);
}

NCCL_FUNCTION(Result, ncclScatterConfig, const void* send, void* recv, size_t count, int datatype, int root,
              Communicator* communicator, void* stream, const CallConfig* config) {
    return configured(config, communicator, stream, ncclScatter, send, recv, count, datatype, root);
}

NCCL_FUNCTION(Result, ncclAllGatherConfig, const void* send, void* recv, size_t count, int datatype,
              Communicator* communicator, void* stream, const CallConfig* config) {
    return configured(config, communicator, stream, ncclAllGather, send, recv, count, datatype);
}

NCCL_FUNCTION(Result, ncclAlltoAllConfig, const void* send, void* recv, size_t count, int datatype,
              Communicator* communicator, void* stream, const CallConfig* config) {
    return configured(config, communicator, stream, ncclAlltoAll, send, recv, count, datatype);
}

NCCL_FUNCTION(Result, ncclSend, const void* buffer, size_t count, int datatype, int peer, Communicator* communicator,
              void* stream) {
    return message(communicator, count, datatype, stream, [&](comm_t comm, comm_dtype_t dtype, void* on) {
        return comm_send(buffer, count, dtype, peer, 0, comm, on);
    });
}

NCCL_FUNCTION(Result, ncclRecv, void* buffer, size_t count, int datatype, int peer, Communicator* communicator,
              void* stream) {
    return message(communicator, count, datatype, stream, [&](comm_t comm, comm_dtype_t dtype, void* on) {
        return comm_recv(buffer, count, dtype, peer, 0, comm, on);
    });
}

NCCL_FUNCTION(Result, ncclRedOpCreatePreMulSum, int* op, const void* scalar, int datatype, int residence,
              Communicator* communicator) {
    return guarded([&] {
        required(op, "op");
        required(static_cast<const std::byte*>(scalar), "scalar");
        const size_t bytes = type_of(datatype).bytes;
        if (residence != scalar_on_device && residence != scalar_immediate) {
            throw Failure(Result::invalid_argument, "residence is no ncclScalarResidence_t");
        }
        Weight weight{datatype, residence == scalar_on_device ? scalar : nullptr, {}};
        if (residence == scalar_immediate) std::memcpy(weight.value.data(), scalar, bytes);
        *op = required(communicator, "comm").add_operation(weight);
    });
}

NCCL_FUNCTION(Result, ncclRedOpDestroy, int op, Communicator* communicator) {
    return guarded([&] { required(communicator, "comm").remove_operation(op); });
}

}  // namespace comm::nccl
