#include "lib/call/signature.hpp"

#include <fmt/core.h>

#include <array>

#include "lib/reduce/types.hpp"

namespace comm {
namespace {

// "3 x 12 bytes, a commutative function"
std::string describe_custom(const Signature& signature) {
    const unsigned element = signature.op & CustomOp::longest_element;
    const char* const function = (signature.op & CustomOp::ordered) != 0 ? "non-commutative" : "commutative";
    if (element == 0 || element == CustomOp::longest_element)
        return fmt::format("{} bytes in long elements, a {} function", signature.count, function);
    return fmt::format("{} x {} bytes, a {} function", signature.count / element, element, function);
}

// "1024 x float32, sum"
std::string describe_data(const Signature& signature) {
    const CallKind kind = signature.kind;
    const auto op = static_cast<comm_op_t>(signature.op);
    if (reduces(kind) && (signature.op & CustomOp::marker) != 0) return describe_custom(signature);
    std::string text = kind == CallKind::recv && (signature.op & COMM_RECV_SHORTER) != 0 ? "up to " : "";
    if (!has_private_counts(kind)) text += fmt::format("{} x ", signature.count);
    text += name_of(static_cast<comm_dtype_t>(signature.dtype));
    if (reduces(kind) && is_valid(op)) text += fmt::format(", {}", name_of(op));
    return text;
}

}  // namespace

std::string_view name_of(CallKind kind) {
    constexpr std::array names{"barrier",         "allreduce", "reduce",    "reduce_scatter", "broadcast",
                               "gather",          "scatter",   "allgather", "alltoall",       "allgatherv",
                               "reduce_scatterv", "alltoallv", "gatherv",   "scatterv",       "scan",
                               "exscan",          "init",      "split",     "grow",           "init",
                               "a refused call",  "send",      "recv"};
    return static_cast<size_t>(kind) < names.size() ? names[static_cast<size_t>(kind)] : "an unknown call";
}

std::string describe(const Signature& signature) {
    const CallKind kind = signature.kind;
    if (kind == CallKind::refused) return "a collective that was refused for its arguments";
    const bool bare = kind == CallKind::barrier || sets_up(kind);
    if (bare || !is_valid(static_cast<comm_dtype_t>(signature.dtype))) return std::string(name_of(kind));

    std::string text = fmt::format("{}({}", name_of(kind), describe_data(signature));
    if (kind == CallKind::recv && signature.root == COMM_ANY_SOURCE) return text + " from any rank)";
    if (has_root(kind)) text += fmt::format(", root {}", signature.root);
    if (is_message(kind)) text += fmt::format(" {} rank {}", kind == CallKind::send ? "to" : "from", signature.root);
    return text + ")";
}

std::string describe(const Record& record) {
    return fmt::format("{} #{}", name_of(record.signature.kind), record.number);
}

}  // namespace comm
