#pragma once

#include "lib/memory/mapping.hpp"
#include "lib/transport/transport.hpp"

namespace comm {

// A link over anything that reads like a non-blocking socket. Large receives go straight to their place; the rest
// passes through one frame, so that a stamp and small data cost one read.
class StreamLink : public Link {
public:
    Bytes peek(size_t least, size_t wanted) final;
    void consume(size_t bytes) final { staged_ = staged_.subspan(bytes); }
    size_t receive(MutableBytes into, Region* region) final;

protected:
    // Fills a prefix of `into`, perhaps none, and returns its length.
    virtual size_t read(MutableBytes into) = 0;

private:
    Mapping frame_{256 * kib};
    Bytes staged_;
};

}  // namespace comm
