#pragma once

#include <span>

#include "tools/top/trace_reader.hpp"

namespace comm::tools::trace {

// Puts the times of a job's tracks on one host's clock, and returns the largest correction in seconds.
// The ranks end a synchronizing collective at nearly the same moment, so their ends show how the clocks differ.
double align_clocks(std::span<Track* const> tracks);

}  // namespace comm::tools::trace
