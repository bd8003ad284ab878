// What calls that are ordered on a CUDA stream cannot do.
#pragma once

#include "lib/base/error.hpp"
#include "lib/call/call.hpp"

namespace comm {

constexpr bool gpu_has_kernel(comm_dtype_t dtype, comm_op_t op) { return is_scalar(dtype) && op <= COMM_BXOR; }

inline void check_may_run_on_stream(const Call& call) {
    const Signature& signature = call.signature;
    const auto refuse = [](std::string_view what) {
        throw Error(COMM_ERR_UNSUPPORTED, "{} needs host memory that CUDA does not know, and no stream", what);
    };
    if (call.custom.combine != nullptr) refuse("a reduction by the caller's function");
    const auto op = static_cast<comm_op_t>(signature.op);
    if (reduces(signature.kind) && !gpu_has_kernel(call.dtype(), op))
        refuse(fmt::format("op {} on dtype {}", name_of(op), name_of(call.dtype())));
    if (signature.kind == CallKind::recv &&
        (signature.root == COMM_ANY_SOURCE || signature.op != 0 || call.received != nullptr)) {
        refuse("comm_recv_with");
    }
}

}  // namespace comm
