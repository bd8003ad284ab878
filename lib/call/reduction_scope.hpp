// A thread that runs a caller's reduction function is its communicator's driver, so a call that the function makes on
// that communicator would wait for itself. These know a communicator by its host processor.
#pragma once

#include <comm/comm.h>

#include <cstddef>
#include <span>

#include "lib/base/error.hpp"

namespace comm {

class Processor;

// As `reduce_custom`, and meanwhile this thread is reducing for `host`.
void reduce_custom_for(const Processor* host, const comm_reduction_t& reduction, std::byte* out,
                       std::span<const std::byte* const> operands, size_t count);

// Whether this thread is in the function of any communicator.
[[nodiscard]] bool is_reducing();
[[nodiscard]] bool is_reducing_for(const Processor* host);
// What refuses such a call.
[[nodiscard]] Error call_from_reduction();

}  // namespace comm
