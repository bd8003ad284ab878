// A *program* is one communicator's part of a launch: its calls, and the plans of its collectives. It is a block of
// plain structures that refer to each other by offsets, and never changes.
#pragma once

#include "lib/gpu/kernel/layout.hpp"

namespace comm::gpu::kernel {

// An array that begins `offset` bytes after the start of the structure that has it.
template <class Element>
struct Array {
    uint32_t offset;
    uint32_t size;

    [[nodiscard]] COMM_ELEMENT const Element* in(const void* owner) const {
        return reinterpret_cast<const Element*>(static_cast<const unsigned char*>(owner) + offset);
    }
};

// A source or a target of a step.
struct Operand {
    enum class Kind : uint8_t { input, output, scratch, peer };

    uint64_t offset;  // in the buffer, or in one slice's scratch
    uint16_t step;    // of its half
    Kind kind;
    uint8_t place;  // of a peer
};

struct Step {
    uint64_t bytes;
    Division division;
    uint16_t first_operand;  // of its half
    uint8_t sources;
    uint8_t targets;
    bool reduces;
};

// A *phase* has at most one send to each peer and one step that takes from each, so a lane can do all its sends, and
// then wait for all its other steps, without a deadlock. These are its halves.
struct Half {
    static constexpr uint32_t most_steps = message_sequences;
    static constexpr uint32_t most_operands = 2 * most_steps;

    uint64_t first_tick;  // in which it runs on slice 0
    Array<Step> steps;    // these two from the start of the plan
    Array<Operand> operands;
};

// A schedule's steps within the host. A slice is cut into stripes, which the lanes take in turn. A byte depends only
// on those in its own column, so lanes never wait for each other. A step's rows of one stripe are a *piece*.
struct Plan {
    uint64_t row;
    uint64_t slice;
    uint64_t slices;
    uint64_t open_ticks;  // that need not wait for the host's `open`; all, unless it runs the other steps
    uint64_t scratch_slices;
    uint64_t scratch_slice_bytes;
    uint32_t stripe;
    bool sends_early;  // whether its first half may go before the ranks have agreed
    Array<Half> halves;
};

struct Collective {
    uint64_t buffers[3];  // by the kind of operand
    uint64_t weight;      // or its address
    Tally tally;          // from the start of the launch, this call included
    uint64_t first_tick;  // from the start of the launch
    uint64_t ticks;
    uint32_t plan;  // its offset; 0 if the host runs all of the collective
    uint8_t lanes;
    uint8_t dtype;
    uint8_t op;
    uint8_t weight_bytes;  // at that address, or 0
    bool weighted;
};

struct Message {
    uint64_t buffer;
    uint64_t bytes;
    Tally tally;  // from the start of the launch. The digest also has this call's tag and length.
    uint32_t stripe;
    uint32_t lanes;
};

struct MessageSequence {
    uint32_t number;
    Array<Message> messages;
};

// What the launch adds to a sequence, with the host's calls since the launch before.
struct Addend {
    uint32_t sequence;
    Tally tally;
};

// Bytes that are filled if the launch is aborted before all lanes have passed a tick.
struct Output {
    uint64_t address;
    uint64_t bytes;
    uint64_t until;
};

struct Program {
    uint32_t recording;
    bool ordered;        // one collective uses what another writes
    bool attentive;      // the host has a part in it
    bool awaits_close;   // it has messages that only the host can move
    bool host_receives;  // among its addends
    uint64_t ticks;
    Array<Collective> collectives;
    Array<MessageSequence> sequences;
    Array<Addend> addends;
    Array<Output> outputs;
};

// A communicator in a launch.
struct Row {
    uint64_t state;    // the address of its DeviceState
    uint64_t program;  // in pinned memory; or, below the payload's length, the offset there
    uint32_t program_bytes;
    uint16_t first_lane;  // among those of all rows
    uint16_t lanes;
};

// The kernel's parameter. Its rows progress together.
struct KernelArguments {
    static constexpr uint32_t most_rows = 32;

    uint32_t rows;
    uint32_t lanes;
    alignas(8) unsigned char payload[4080];  // the rows, and then the programs that fit

    [[nodiscard]] COMM_ELEMENT const Row& row(uint32_t index) const {
        return reinterpret_cast<const Row*>(payload)[index];
    }
};

}  // namespace comm::gpu::kernel
