#include "lib/call/reduction_scope.hpp"

#include "lib/reduce/custom.hpp"

namespace comm {
namespace {

// They nest, since a function may reduce on another communicator.
struct ReductionScope {
    const Processor* host;
    const ReductionScope* outer;
};

thread_local const ReductionScope* innermost_scope = nullptr;  // NOLINT(*-non-const-global-variables)

}  // namespace

void reduce_custom_for(const Processor* host, const comm_reduction_t& reduction, std::byte* out,
                       std::span<const std::byte* const> operands, size_t count) {
    const ReductionScope scope{host, innermost_scope};
    innermost_scope = &scope;
    const OnExit leave([&] { innermost_scope = scope.outer; });
    reduce_custom(reduction, out, operands, count);
}

bool is_reducing() { return innermost_scope != nullptr; }

bool is_reducing_for(const Processor* host) {
    const ReductionScope* scope = innermost_scope;
    while (scope != nullptr && scope->host != host) scope = scope->outer;
    return scope != nullptr;
}

Error call_from_reduction() {
    return Error::literal(COMM_ERR_ARGUMENT,
                          "a reduction's function must make no call on its communicator, and wait for none");
}

}  // namespace comm
