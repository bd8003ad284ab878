#include "call.hpp"

namespace comm::mpi {
namespace {

void describe(const Side& side, Communicator::Blocks& lists) {
    lists.counts.clear();
    lists.offsets.clear();
    size_t packed = 0;
    for (const Block& block : side.blocks) {
        lists.counts.push_back(block.bytes());
        lists.offsets.push_back(side.staged || block.bytes() == 0 ? packed
                                                                  : static_cast<size_t>(block.data() - side.data));
        packed += block.bytes();
    }
}

}  // namespace

Call::Placed Call::place_with_care(Communicator& communicator, Block input, Block output, Needs needs) {
    Side from({&input, 1});
    Side to({&output, 1});
    Staging* const staging = arrange(communicator, from, to, needs).release();
    return {{from.data, to.data}, staging};
}

Buffers Call::place(std::span<const Block> input, std::span<const Block> output, bool in_place) {
    // Nothing may fail once `arrange` has opened a group.
    for (Communicator::Blocks* const lists : {&communicator_.inputs, &communicator_.outputs}) {
        lists->counts.reserve(static_cast<size_t>(size()));
        lists->offsets.reserve(static_cast<size_t>(size()));
    }
    Side from(input);
    Side to(output);
    staging_ = arrange(communicator_, from, to, needs(in_place));
    describe(from, communicator_.inputs);
    describe(to, communicator_.outputs);
    return {from.data, to.data};
}

void Call::end_staged(Staging& staging, comm_status_t status, Mode mode) {
    staging.end_call(status);
    if (mode != Mode::blocking) return;
    while (!staging.ends_within(100e-6)) progress_mpi();
    staging.finish();
}

}  // namespace comm::mpi
