#pragma once

#include <bit>

#include "lib/base/wire.hpp"
#include "lib/call/reduction_scope.hpp"
#include "lib/reduce/custom.hpp"
#include "lib/reduce/reduce.hpp"
#include "lib/transport/link.hpp"

namespace comm {

struct Reduction {
    Kernel kernel = nullptr;  // the host's
    size_t element = 1;
    comm_dtype_t dtype{};
    comm_op_t op{};
    const comm_reduction_t* custom = nullptr;  // the caller's function, if there is no kernel
    const Processor* host = nullptr;           // of the communicator that runs that

    // On the host. `out` holds whole elements.
    void run(MutableBytes out, std::span<const std::byte* const> operands, Division division) const {
        if (kernel == nullptr) [[unlikely]]
            return reduce_custom_for(host, *custom, out.data(), operands, out.size() / element);
        kernel(out.data(), operands, out.size() >> std::countr_zero(element), division);
    }
};

// What alone may touch a call's buffers: the host's processor, or a GPU. Its work is done in the order given.
class Processor {
public:
    // The most bytes to work on before the links get a turn, so that peers are kept busy meanwhile.
    [[nodiscard]] virtual size_t longest_turn() const = 0;
    // A link whose bodies may lie in this processor's memory.
    virtual Link& adapt(Link& link, Lane lane, int peer) = 0;

    // `from` is part of a copy of `total` bytes.
    virtual void copy(MutableBytes to, Bytes from, size_t total) = 0;
    // Fills a prefix of `to` and returns its length: all of it, unless `shared` says that peers read it in place.
    virtual size_t reduce(MutableBytes to, std::span<const std::byte* const> operands, const Reduction& reduction,
                          Division division, bool shared) = 0;
    // Copies a message that came over the adapted `link` into host memory.
    virtual void deliver(MutableBytes to, Message message, Link& link) = 0;

protected:
    ~Processor() = default;
};

}  // namespace comm
