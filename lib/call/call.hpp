#pragma once

#include <memory>
#include <vector>

#include "collectives/planner.hpp"
#include "lib/call/processor.hpp"
#include "lib/call/signature.hpp"
#include "lib/reduce/types.hpp"

namespace comm {

// For a collective that runs on a copy of its input, which may be multiplied by a weight on the way.
struct InputCopy {
    bool weighted = false;
    uint64_t weight = 0;                   // in its first bytes
    const std::byte* weight_at = nullptr;  // if it is to be read only when the call begins
};

class ExecutionPlan;
namespace gpu {
struct DevicePlan;
}

// What a caller asked for, with its arguments checked. Running it changes nothing here.
struct Call {
    Call(CallKind kind, Processor& on_host, void* cuda_stream = nullptr)
        : signature{.kind = kind}, processor(&on_host), host(&on_host), stream(cuda_stream) {}

    [[nodiscard]] comm_dtype_t dtype() const { return static_cast<comm_dtype_t>(signature.dtype); }
    [[nodiscard]] size_t element() const { return custom.combine != nullptr ? custom.element_bytes : size_of(dtype()); }
    [[nodiscard]] Reduction reduction() const {
        if (kernel == nullptr) return {.element = element(), .dtype = dtype(), .custom = &custom, .host = host};
        return {kernel, size_of(dtype()), dtype(), static_cast<comm_op_t>(signature.op)};
    }
    // Of a receive.
    [[nodiscard]] bool has_flag(unsigned flag) const { return (signature.op & flag) != 0; }

    Signature signature;
    Processor* processor;
    const Processor* host;  // its communicator's, even if `processor` is a GPU
    void* stream;
    bool on_stream = false;  // whether it is ordered on `stream`
    bool on_gpu = false;     // whether only the GPU may touch its buffers
    bool gpu_reaches_output = false;
    int tag = 0;          // of a message
    uint64_t detail = 0;  // a digest of what all ranks agree on beside the signature, such as uneven counts
    Kernel kernel = nullptr;
    comm_reduction_t custom{};            // in place of a kernel
    comm_received_t* received = nullptr;  // of a receive, if its caller asks

    // Empty on a rank where the call does not use the buffer.
    Bytes input;
    MutableBytes output;
    std::vector<Extent> inputs;
    std::vector<Extent> outputs;
    Hold input_hold;
    Hold output_hold;
    std::unique_ptr<InputCopy> input_copy;         // null for most
    std::byte* scratch = nullptr;                  // null for the library's host memory
    std::shared_ptr<ExecutionPlan> plan;           // null if the collective is planned as it begins
    std::shared_ptr<gpu::DevicePlan> device_plan;  // of a collective on the GPU
};

class Request;

// One run of a call, from its submission until it is done.
struct Task {
    explicit Task(const Call& of) : call(of) {}
    explicit Task(std::shared_ptr<const Call> of) : call(*of), owned(std::move(of)), host(call.host) {}

    const Call& call;                   // valid until the task is done
    std::shared_ptr<const Call> owned;  // the same, unless a blocked caller drives it
    std::shared_ptr<Request> request;   // which owns the task, unless a blocked caller does
    const Processor* host = nullptr;    // the call's, for a request to read at any time
    Task* older = nullptr;              // its neighbours in a TaskList
    Task* newer = nullptr;
    bool by_lanes = false;  // a message that has gone from kernel to kernel
    bool done = false;
    bool failed = false;
};

}  // namespace comm
