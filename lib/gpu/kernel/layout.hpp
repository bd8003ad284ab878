// The memory that a communicator's kernels share with each other, with their peers' and with the host. All of it starts
// as zeros. Each word has one writer, since PCIe may have no atomic operations, and each count runs on from launch to
// launch, so nothing is ever reset and a graph can replay a kernel with constant arguments.
#pragma once

#include "lib/reduce/gpu_kernels.hpp"

namespace comm::gpu::kernel {

constexpr uint32_t most_lanes = 32;
// Of the ranks of one host, among which a rank's number is its *place*.
constexpr uint32_t most_places = 64;

// The calls that must match in order form *sequences*: the sends to a place, the receives from it, and the collectives.
constexpr uint32_t message_sequences = 2 * most_places;
constexpr uint32_t collective_sequence = message_sequences;
COMM_ELEMENT uint32_t sequence_of(uint32_t place, bool receiving) { return 2 * place + (receiving ? 1 : 0); }
COMM_ELEMENT uint32_t place_of(uint32_t sequence) { return sequence / 2; }
COMM_ELEMENT bool is_receiving(uint32_t sequence) { return sequence % 2 == 1; }

// The calls of a sequence so far, whichever memory they were on. A sum, so that the host can fold its own in at once.
struct Tally {
    uint64_t count;
    uint64_t digest;

    COMM_ELEMENT Tally operator+(const Tally& more) const { return {count + more.count, digest + more.digest}; }
    // As it travels.
    [[nodiscard]] COMM_ELEMENT uint64_t word() const { return digest << 32 | (count & UINT32_MAX); }
    [[nodiscard]] COMM_ELEMENT bool has_count_of(uint64_t other) const { return ((other ^ count) & UINT32_MAX) == 0; }
};

// A lane has two *channels* to the same lane of each peer, each with two buffers that its pieces take in turn.
enum class Channel : uint32_t { collectives, messages };

// Written by the peer.
struct alignas(32) ChannelFlags {
    uint64_t posted[2];  // for each buffer of the channel from it, the piece that is there
    uint64_t credit;     // how many pieces of the channel to it it has read
};

// The start of an *arena*, which is the GPU memory that a rank's peers write to. Packets and slots follow.
struct ArenaFlags {
    uint64_t hello[2][most_places];  // the tally of a peer's collective, by the parity of those agreed before
    uint64_t ready[most_places];     // the tally of the receive that a peer's kernel is in
    ChannelFlags channels[2][most_lanes][most_places];
};

// How an arena is shared out. A buffer has a packet area for short pieces, and a slot for the others.
struct Geometry {
    static constexpr uint32_t buffers_per_place = 2 * most_lanes * 2;
    // What a lane can unpack at a time, and so the data of one packet area for each place.
    static constexpr uint32_t unpacked_bytes = 32 << 10;
    static constexpr size_t slots_start = sizeof(ArenaFlags) + size_t{buffers_per_place} * 2 * unpacked_bytes;
    static constexpr size_t all_slots_bytes = size_t{48} << 20;
    // Its last byte is in no slot.
    static constexpr size_t arena_bytes = slots_start + all_slots_bytes + 4096;

    uint32_t places;
    uint32_t packet_bytes;  // of data in a packet area, which is twice as long
    uint32_t slot_bytes;

    static constexpr Geometry of(uint32_t places) {
        const uint32_t shares = places < 4 ? 4 : places;
        return {places, unpacked_bytes / shares / 128 * 128,
                static_cast<uint32_t>(all_slots_bytes / buffers_per_place / shares / 1024 * 1024)};
    }

    // Of the buffer that takes a channel's piece of that number, in its receiver's arena.
    [[nodiscard]] COMM_ELEMENT size_t buffer(Channel channel, uint32_t lane, uint32_t from, uint64_t piece) const {
        return ((size_t{static_cast<uint32_t>(channel)} * most_lanes + lane) * places + from) * 2 + piece % 2;
    }
    [[nodiscard]] COMM_ELEMENT size_t packets_at(size_t buffer) const {
        return sizeof(ArenaFlags) + buffer * 2 * packet_bytes;
    }
    [[nodiscard]] COMM_ELEMENT size_t slot_at(size_t buffer) const { return slots_start + buffer * slot_bytes; }
};

// What the host asks of kernels after a failure.
enum class Abort : uint64_t {
    no,
    fill,  // end, and first fill the unfinished outputs with ones
    stop,  // end, and write nothing
};

// Whom a lane waits for.
enum Awaited : uint32_t { for_collective, for_send, for_receive };

struct Mismatch {
    static constexpr uint64_t another_call = UINT64_MAX;

    uint64_t call;  // as in a Verdict; 0 for none
    uint64_t place;
    uint64_t bytes;  // that the peer sends, or `another_call`
};

// A launch's collectives pass through *ticks*, which are numbered over the communicator's whole life.
struct LaneReport {
    alignas(64) uint64_t ticks;  // that it has finished
    uint64_t commands;           // the position of the first that it has not finished
    uint64_t moves;              // changes as long as it gets on
    uint64_t awaited[3];         // masks of places
    Mismatch mismatch;
};

// Lane 0 says so of a collective by its first tick plus one, and of a message by its count.
struct Verdict {
    static COMM_ELEMENT uint64_t of(uint64_t call, bool staged) { return 2 * call + (staged ? 1 : 0); }
    static COMM_ELEMENT uint64_t call(uint64_t verdict) { return verdict / 2; }
};

// What the host has the lanes do between their own steps. In the ring, the addresses of its operands follow it.
struct Command {
    static constexpr uint32_t words = 6;
    // Marks an operand that is multiplied by the weight.
    static constexpr uint64_t weighted = uint64_t{1} << 63;

    enum class Kind : uint8_t {
        copy,
        reduce,
        open,   // the ticks before `to` may run
        skip,   // the host has run the collective that the lanes are at
        close,  // the host has moved all the messages that the lanes have not
    };

    uint64_t to;
    uint64_t after;   // the position that all lanes must have reached
    uint64_t weight;  // or its address
    Division division;
    uint32_t bytes;
    uint32_t operands;
    Kind kind;
    uint8_t dtype;
    uint8_t op;
    uint8_t weight_bytes;  // at that address, or 0
};
static_assert(sizeof(Command) == Command::words * sizeof(uint64_t));

// In pinned memory.
struct PinnedState {
    static constexpr size_t log_size = 4096;
    static constexpr size_t ring_size = 8192;

    // An entry of the log. Launches count from 1, and one that is not from a graph has the recording 0.
    static COMM_ELEMENT uint64_t entry(uint64_t launch, uint32_t recording) { return launch << 32 | recording; }

    // Written by the host.
    alignas(128) uint64_t abort;
    uint64_t issued;   // the position in the ring at which the commands end
    uint64_t retired;  // launches whose entries it has read
    // The count up to which a sequence's calls must go through the host, unless they have begun without it: for
    // messages by their sequence, and for collectives by the peer that has its own there.
    uint64_t staged_messages[message_sequences];
    uint64_t staged_collectives[most_places];
    uint64_t host_receives[most_places + 1];  // unfinished, from each place and from any

    // Written by the GPU.
    alignas(128) uint64_t finished;  // launches, times two, plus one if the last was aborted
    uint64_t verdicts[message_sequences + 1];
    LaneReport lanes[most_lanes];
    uint64_t log[log_size];

    alignas(128) uint64_t ring[ring_size];
};

// Where a communicator's memory is. The host writes it once.
struct Setup {
    uint64_t pinned;
    uint64_t arenas[most_places];  // 0 for a place that this GPU does not reach
    uint32_t place;
    Geometry geometry;
};

// What one launch leaves for the next. The last lane to end writes it.
struct alignas(16) Sequences {
    Setup setup;
    uint64_t launches;
    uint64_t ticks;
    uint64_t commands;
    uint64_t retired;  // as the host last said
    bool failed;
    bool host_receives;  // whether there have ever been any
    Tally tallies[message_sequences + 1];
};

// A lane's place in the messages of one sequence.
struct MessageCursor {
    enum class Stage : uint8_t { undecided, offered, direct, staged, done };

    uint32_t message;
    uint32_t piece;
    uint64_t verdict;
    Stage stage;
};

// A lane's place in the collectives.
struct CollectiveCursor {
    enum class Stage : uint8_t { undecided, greeted, direct, halted, done };

    uint32_t collective;
    uint32_t half;  // of a phase: its sends, or its other steps
    uint64_t tick;  // within the collective
    uint64_t piece;
    uint64_t weight;
    Stage stage;
};

// All that a lane knows. It lies in the block's shared memory while the lane runs.
struct alignas(16) LaneState {
    // These last from launch to launch.
    uint64_t sent[2][most_places];  // pieces, by channel
    uint64_t received[2][most_places];
    uint64_t agreed;  // collectives
    uint64_t moves;
    bool retracted;  // pieces, since its last hello

    // These begin anew.
    bool sent_early[most_places];
    bool awaited[3][most_places];
    bool logged;
    bool attentive;  // the host has a part in this launch
    bool has_news;   // for the host, other than that it has moved
    bool reported;
    bool closed;
    bool aborted;
    uint32_t turns;
    uint64_t retired;
    uint64_t ticks;
    uint64_t opened;   // the ticks that the host lets it run
    uint64_t skipped;  // the tick after the latest collective that the host ran
    uint64_t commands;
    uint64_t issued;
    uint64_t verdict;
    Mismatch mismatch;
    CollectiveCursor collectives;
    MessageCursor messages[message_sequences];
};

// In GPU memory that only this rank's kernels touch.
struct DeviceState {
    Sequences sequences;
    uint64_t arrived;                        // lanes that have ended, in a launch of several
    uint64_t direct[message_sequences + 1];  // the latest call that lane 0 has let the others begin, as in a verdict
    uint64_t ticks[most_lanes];              // as in their reports
    uint64_t commands[most_lanes];
    LaneState lanes[most_lanes];
};

}  // namespace comm::gpu::kernel
