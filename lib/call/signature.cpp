#include "lib/call/signature.hpp"

#include <fmt/core.h>

#include <array>

#include "lib/reduce/types.hpp"

namespace comm {

std::string_view name_of(Verb verb) {
    constexpr std::array names{"barrier",         "allreduce", "reduce",    "reduce_scatter", "broadcast",
                               "gather",          "scatter",   "allgather", "alltoall",       "allgatherv",
                               "reduce_scatterv", "alltoallv", "init",      "split",          "init",
                               "a refused call",  "send",      "recv"};
    return static_cast<size_t>(verb) < names.size() ? names[static_cast<size_t>(verb)] : "an unknown call";
}

std::string describe(const Signature& signature) {
    const Verb verb = signature.verb;
    const auto dtype = static_cast<comm_dtype_t>(signature.dtype);
    const auto op = static_cast<comm_op_t>(signature.op);
    if (verb == Verb::refused) return "a collective that was refused for its arguments";
    const bool bare = verb == Verb::barrier || verb == Verb::init || verb == Verb::split || verb == Verb::probe;
    if (bare || !is_valid(dtype) || !is_valid(op)) return std::string(name_of(verb));

    std::string text = fmt::format("{}(", name_of(verb));
    if (verb != Verb::alltoallv) text += fmt::format("{} x ", signature.count);
    text += name_of(dtype);
    if (reduces(verb)) text += fmt::format(", {}", name_of(op));
    if (has_root(verb)) text += fmt::format(", root {}", signature.root);
    if (is_message(verb)) text += fmt::format(" {} rank {}", verb == Verb::send ? "to" : "from", signature.root);
    return text + ")";
}

std::string describe(const Record& record) {
    return fmt::format("{} #{}", name_of(record.signature.verb), record.number);
}

}  // namespace comm
