#pragma once

#include "lib/control/control.hpp"

namespace comm {

// Breaks the communicator for the exception being handled, with the best account of its cause that can be had soon.
void diagnose_current_failure(Control& control, const FlightRecorder& recorder);

}  // namespace comm
