#pragma once

#include "lib/communicator/communicator.hpp"

namespace comm {

// Runs the call to its end, queues it on its stream, or adds it to this thread's open group.
void dispatch(Communicator& communicator, Call& call);

// Has a collective with a bad argument take its place in the sequence, without waiting for earlier calls.
void dispatch_refusal(Communicator& communicator);

// Throws if this thread's open group has calls on the communicator, which `function` would overtake.
void check_not_grouped(const Communicator& communicator, const char* function);

}  // namespace comm
