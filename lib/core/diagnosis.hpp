#pragma once

#include "lib/core/control/control.hpp"

namespace comm {

// Breaks the communicator for the exception being handled, with the best account of its cause that can be had soon.
void diagnose_current_failure(Control& control, const Recorder& recorder);

}  // namespace comm
