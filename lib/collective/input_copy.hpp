#pragma once

#include <vector>

#include "lib/call/call.hpp"

namespace comm {

// Makes the copy of its input that a collective in host memory has asked to run on, as it begins. Collectives run one
// at a time, so all can share one `room`.
const std::byte* copy_input(const Call& call, std::vector<std::byte>& room);

}  // namespace comm
