#pragma once

#include <vector>

#include "lib/call/call.hpp"

namespace comm {

// Makes the copy of its input that a staged collective runs on, with the processor or the GPU. Collectives run one at a
// time, so all share one place for it.
class InputCopy {
public:
    // The memory that the call needs, on the GPU if its buffers are there. It keeps what follows it aligned.
    [[nodiscard]] static size_t room_for(const Call& call);

    // As the call begins. Returns the copy.
    const std::byte* stage(const Call& call);

private:
    std::vector<std::byte> host_room_;
};

}  // namespace comm
