// What calls that are ordered on a CUDA stream cannot do.
#pragma once

#include "lib/base/error.hpp"
#include "lib/call/call.hpp"

namespace comm {

inline void check_may_run_on_stream(const Call& call) {
    const Signature& signature = call.signature;
    const auto refuse = [](std::string_view what) {
        throw Error(COMM_ERR_UNSUPPORTED, "{} needs host memory that CUDA does not know, and no stream", what);
    };
    if (call.custom.combine != nullptr) refuse("a reduction by the caller's function");
    if (signature.kind == CallKind::recv &&
        (signature.root == COMM_ANY_SOURCE || signature.op != 0 || call.received != nullptr)) {
        refuse("comm_recv_with");
    }
}

}  // namespace comm
