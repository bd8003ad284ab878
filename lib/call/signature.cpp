#include "lib/call/signature.hpp"

#include <fmt/core.h>

#include <array>

#include "lib/reduce/types.hpp"

namespace comm {

std::string_view name_of(CallKind kind) {
    constexpr std::array names{"barrier",         "allreduce", "reduce",    "reduce_scatter", "broadcast",
                               "gather",          "scatter",   "allgather", "alltoall",       "allgatherv",
                               "reduce_scatterv", "alltoallv", "init",      "split",          "init",
                               "a refused call",  "send",      "recv"};
    return static_cast<size_t>(kind) < names.size() ? names[static_cast<size_t>(kind)] : "an unknown call";
}

std::string describe(const Signature& signature) {
    const CallKind kind = signature.kind;
    const auto dtype = static_cast<comm_dtype_t>(signature.dtype);
    const auto op = static_cast<comm_op_t>(signature.op);
    if (kind == CallKind::refused) return "a collective that was refused for its arguments";
    const bool bare =
        kind == CallKind::barrier || kind == CallKind::init || kind == CallKind::split || kind == CallKind::probe;
    if (bare || !is_valid(dtype) || !is_valid(op)) return std::string(name_of(kind));

    std::string text = fmt::format("{}(", name_of(kind));
    if (kind != CallKind::alltoallv) text += fmt::format("{} x ", signature.count);
    text += name_of(dtype);
    if (reduces(kind)) text += fmt::format(", {}", name_of(op));
    if (has_root(kind)) text += fmt::format(", root {}", signature.root);
    if (is_message(kind)) text += fmt::format(" {} rank {}", kind == CallKind::send ? "to" : "from", signature.root);
    return text + ")";
}

std::string describe(const Record& record) {
    return fmt::format("{} #{}", name_of(record.signature.kind), record.number);
}

}  // namespace comm
