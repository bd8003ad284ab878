// Replaces operator new, for the library too, with one that a test can make fail.
#pragma once

#include <cstdint>

namespace harness {

enum class Failing { once, from_then_on };

// The process's `nth` allocation from now on, counted from 1 over all threads, throws std::bad_alloc.
void fail_allocation(uint64_t nth, Failing failing);
// Says whether any has failed since `fail_allocation`.
bool stop_failing_allocations();

}  // namespace harness
