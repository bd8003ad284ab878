// How a call gets past this thread's open group to its communicator.
#pragma once

#include "lib/api/handles.hpp"
#include "lib/communicator/batch.hpp"

namespace comm {

[[nodiscard]] bool in_group();

// Runs the call to its end, queues it on its stream, or adds it to this thread's open group.
void dispatch(Communicator& communicator, Call& call);
// Throws if this thread has an open group, which cannot take that many more.
void check_room_in_group(size_t calls);
// Acts as a nested group of `calls` that ends with `request`.
void add_to_group(std::span<const Batch::Entry> calls, comm_request_t* request);

// Has a collective with a bad argument take its place in the sequence, without waiting for earlier calls.
void dispatch_refusal(Communicator& communicator);
// A call has failed, so this thread's open group, if it has one, is not whole and cannot be recorded.
void note_refusal() noexcept;

// Ends the innermost group, and returns its calls, unmade.
std::vector<Batch::Entry> record_group();

// Throws if this thread's open group has calls on the communicator, which `function` would overtake, or if the
// thread is in one of the communicator's reduction functions, which `function` would wait for.
void check_not_grouped(Communicator& communicator, const char* function);
// Throws if the request cannot be done before this thread ends its group.
void check_not_grouped(const Request& request);

// For a forked child, whose inherited group holds its parent's calls.
void forget_group() noexcept;

}  // namespace comm
