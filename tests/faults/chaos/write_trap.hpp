#pragma once

namespace faults {

// ThreadSanitizer makes an atomic write under a lock of its own, which the signal handler would wait for.
#ifdef __SANITIZE_THREAD__
constexpr bool can_trap_writes = false;
#else
constexpr bool can_trap_writes = true;
#endif

// Calls `last_words`, in a signal handler, as this process is about to write to the `nth` page of its segments that it
// has not written to since. That is mostly within a copy. For one use in a process, since `last_words` must end it.
void trap_segment_write(int nth, void (*last_words)());

}  // namespace faults
