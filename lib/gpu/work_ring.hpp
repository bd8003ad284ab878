// What the host and the worker kernel share. Positions count words, and never wrap.
//
// A communicator's kernel launches are numbered from 1, and run one at a time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace comm::gpu {

// In the ring, the addresses of its operands follow it.
struct Command {
    static constexpr size_t words = 4;
    static constexpr size_t most_operands = 1024;

    uint64_t to;
    uint64_t bytes;
    uint64_t division;  // the bytes of a Division
    uint32_t operands;
    bool reduces;  // or else it copies its one operand
    uint8_t dtype;
    uint16_t op;
};
static_assert(sizeof(Command) == Command::words * sizeof(uint64_t));

// In pinned memory. Each word has one writer, since PCIe may have no atomic operations.
struct WorkRing {
    static constexpr size_t size = 8192;

    // Written by the host.
    alignas(128) uint64_t issued;
    uint64_t released;  // the last launch that may end

    // Written by the GPU.
    alignas(128) uint64_t completed;
    uint64_t started;  // the last launch that its stream has reached
    std::byte probed;  // where a probe has a byte copied to

    alignas(128) uint64_t words[size];
};

// In GPU memory, where the blocks of a launch keep in step.
struct BlockCounters {
    uint64_t completed;
    uint64_t arrived;  // blocks that have done their share of the next command
};

struct LaunchArguments {
    uint64_t ring;
    uint64_t counters;
    uint64_t launch;
};

// The kernel's parameter. Row y of its grid takes `at[y]`, so that a group's communicators progress together.
struct KernelArguments {
    static constexpr size_t most = 32;

    LaunchArguments at[most];
};

}  // namespace comm::gpu
