// Replaces operator new, for the library too, with one that a test can make fail.
#pragma once

#include <cstdint>

namespace harness {

enum class Failing { once, from_then_on, never };

// The process's `nth` allocation from now on, counted from 1 over all threads, throws std::bad_alloc.
// Its thread first calls `notify`.
void fail_allocation(uint64_t nth, Failing failing, void (*notify)() = nullptr);
// Says whether any has failed since `fail_allocation`.
bool stop_failing_allocations();
// A spared thread's allocations do not count and never fail, so that a test can make its own.
void spare_this_thread(bool spared);

}  // namespace harness
