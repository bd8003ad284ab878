#pragma once

#include "lib/call/processor.hpp"
#include "lib/memory/mapping.hpp"
#include "lib/memory/streaming.hpp"

namespace comm {

// Works on buffers in host memory, at once and on the calling thread.
class HostProcessor final : public Processor {
public:
    [[nodiscard]] size_t longest_turn() const override { return 128 * kib; }
    Link& adapt(Link& link, Lane /*lane*/, int /*peer*/) override { return link; }

    void copy(MutableBytes to, Bytes from, size_t total) override {
        (outgrows_cache(total) ? stream_bytes : copy_bytes)(to, from);
    }
    size_t reduce(MutableBytes to, std::span<const std::byte* const> operands, const Reduction& reduction,
                  Division division, bool shared) override {
        const auto run_kernel = [&](MutableBytes into) {
            reduction.run(into, operands, division);
            return into;
        };
        if (!shared) warm_next(to);
        if (!shared || reduction.custom != nullptr || shared_writer_.leaves_to_caller(to.size()))
            return run_kernel(to).size();
        const Bytes tile = run_kernel(tile_.bytes().first(std::min(to.size(), tile_.bytes().size())));
        shared_writer_.write(to, tile);
        return tile.size();
    }
    void deliver(MutableBytes to, Message message, Link& /*link*/) override { copy_bytes(to, message); }

private:
    SharedWriter shared_writer_;
    Mapping tile_{16 * kib};
};

}  // namespace comm
