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

Buffers Call::place(const Block& input, const Block& output, size_t offset) {
    const auto start = static_cast<Count>(offset);
    const bool in_place = input.bytes() < output.bytes() ? input.data() == displaced(output.data(), start)
                                                         : output.data() == displaced(input.data(), start);
    Side from({&input, 1});
    Side to({&output, 1});
    arrange(from, to, in_place);
    return {from.data, to.data};
}

Buffers Call::place(std::span<const Block> input, std::span<const Block> output, bool in_place) {
    // Nothing may fail once `arrange` has opened a group.
    for (Communicator::Blocks* const lists : {&communicator_.inputs, &communicator_.outputs}) {
        lists->counts.reserve(static_cast<size_t>(size()));
        lists->offsets.reserve(static_cast<size_t>(size()));
    }
    Side from(input);
    Side to(output);
    arrange(from, to, in_place);
    describe(from, communicator_.inputs);
    describe(to, communicator_.outputs);
    return {from.data, to.data};
}

void Call::arrange(Side& input, Side& output, bool in_place) {
    stage_overlaps(input, output, in_place);
    const bool on_stream =
        !communicator_.without_cuda() && stage_for_cuda(communicator_, counterpart()->device(), input, output);
    const bool needs_request = on_stream || mode_ != Mode::blocking;
    if (input.staged || output.staged || needs_request)
        staging_ = std::make_unique<Staging>(counterpart(), input, output);
    if (needs_request) staging_->begin_group(on_stream);
}

bool Call::made(comm_status_t status) {
    staging_ ? staging_->end_call(status) : check(status);
    if (staging_ && mode_ == Mode::blocking) {
        while (!staging_->ends_within(100e-6)) progress_mpi();
        staging_->finish();
    }
    return true;
}

}  // namespace comm::mpi
