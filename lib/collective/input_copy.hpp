// The copy of its input that a collective may ask to run on.
#pragma once

#include <vector>

#include "lib/call/call.hpp"

namespace comm {

// The memory that the copy needs, where the call's buffers are. It keeps what follows it aligned.
size_t input_copy_room(const Call& call);

// Makes the copy as the call begins. Collectives run one at a time, so all can share one `host_room`.
const std::byte* copy_input(const Call& call, std::vector<std::byte>& host_room);

}  // namespace comm
