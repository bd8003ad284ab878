#pragma once

#include <vector>

#include "lib/call/call.hpp"

namespace comm {

// Makes the copy of its input that a collective may ask to run on. Collectives run one at a time, so all share one
// place for it.
class InputCopy {
public:
    // The memory that the call needs, where its buffers are. It keeps what follows it aligned.
    [[nodiscard]] static size_t room_for(const Call& call);

    // As the call begins. Returns the copy.
    const std::byte* make(const Call& call);

private:
    std::vector<std::byte> host_room_;
};

}  // namespace comm
