// Writes the program that a kernel runs for a group's calls on one communicator.
#pragma once

#include "lib/gpu/device_plan.hpp"

namespace comm::gpu {

// What calls have added to each sequence.
struct Tallies {
    std::array<kernel::Tally, kernel::message_sequences + 1> of{};
    bool host_receives = false;  // whether any is a receive that may outlast a launch
};

// Nothing for a message whose peer shares no arena with this rank.
std::optional<uint32_t> sequence_of(const Call& call, const Places& places);
void add_to(Tallies& tallies, const Call& call, const Places& places);

struct WrittenProgram {
    std::vector<uint64_t> words;
    unsigned lanes = 1;

    [[nodiscard]] Bytes bytes() const { return std::as_bytes(std::span(words)); }
    [[nodiscard]] kernel::Program header() const { return load<kernel::Program>(bytes()); }
};

// Calls that are not ordered on a stream only count. `before` has those that the host has made since the last program.
WrittenProgram write_program(std::span<const Call* const> calls, const Tallies& before, const Places& places,
                             uint32_t recording = 0);
// One that only carries out the host's commands, until that closes it.
WrittenProgram program_for_commands(unsigned lanes);

// Calls `visit(bytes)` for the parts of a call's output that a failure fills. That leaves out an input which lies in
// its final place, since it may be the only good copy.
template <class Visit>
void for_each_filled(const Call& call, Visit visit) {
    const CallKind kind = call.signature.kind;
    const bool keeps_input =
        !call.input.empty() && !reduces(kind) && kind != CallKind::alltoall && kind != CallKind::alltoallv;
    const auto visit_part = [&](MutableBytes part) {
        const auto offset_of = [&](const std::byte* address) {
            return keeps_input ? static_cast<size_t>(std::clamp<const std::byte*>(
                                                         address, part.data(), part.data() + part.size(), std::less{}) -
                                                     part.data())
                               : 0;
        };
        for (const MutableBytes rest : {part.first(offset_of(call.input.data())),
                                        part.subspan(offset_of(call.input.data() + call.input.size()))}) {
            if (!rest.empty()) visit(rest);
        }
    };
    if (call.outputs.empty()) visit_part(call.output);
    for (const Extent& extent : call.outputs) {
        if (extent.bytes > 0) visit_part(call.output.subspan(extent.offset, extent.bytes));
    }
}

}  // namespace comm::gpu
