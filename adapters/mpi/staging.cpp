#include "staging.hpp"

#include <algorithm>
#include <iterator>

namespace comm::mpi {
namespace {

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

bool overlap(const Side& a, const Side& b) {
    return address_of(a.data) < address_of(b.data) + b.reach && address_of(b.data) < address_of(a.data) + a.reach;
}

// Receive blocks must not overlap, but MPIs do not check that and benchmarks rely on it.
bool overlaps_itself(const Side& side) {
    if (side.ascending) return false;
    std::vector<Block> blocks;
    std::ranges::copy_if(side.blocks, std::back_inserter(blocks), [](const Block& block) { return block.bytes() > 0; });
    std::ranges::sort(blocks, {}, &Block::data);
    return !Side(blocks).ascending;
}

// The GPU from or to which a block is one plain copy, if any.
int gpu_to_copy(const Block& block) {
    const bool plain = block.bytes() > 0 && (block.contiguous() || block.padded());
    return plain && cuda::installed() ? cuda::residence_of(block.data()).device : COMM_HOST;
}

// Also stages the side if libcomm cannot reach all of it in one kind of memory.
cuda::Residence find_residence(Side& side, Communicator& communicator, int usable_device) {
    std::optional<cuda::Residence> of_all;
    for (const Block& block : side.blocks) {
        if (block.bytes() == 0) continue;
        const cuda::Residence residence = cuda::residence_of(block.data());
        if (residence.on_gpu()) communicator.note_gpu_buffer(residence.device);
        side.staged |= (residence.on_gpu() && residence.device != usable_device) || (of_all && of_all != residence);
        of_all = residence;
    }
    return of_all.value_or(cuda::Residence{});
}

std::unique_ptr<std::byte[]> give_room(Side& side) {
    if (!side.staged) return nullptr;
    auto room = std::make_unique_for_overwrite<std::byte[]>(side.bytes);
    side.data = room.get();
    return room;
}

}  // namespace

Side::Side(std::span<const Block> its_blocks) : blocks(its_blocks) {
    uintptr_t lowest = UINTPTR_MAX;
    uintptr_t end = 0;
    for (const Block& block : blocks) {
        if (block.bytes() == 0) continue;
        bytes += block.bytes();
        staged |= !block.contiguous();
        ascending &= address_of(block.data()) >= end;
        lowest = std::min(lowest, address_of(block.data()));
        end = std::max(end, address_of(block.data()) + block.bytes());
    }
    if (bytes == 0) return;
    if (bytes > COMM_MAX_BYTES) fail(err_count);
    data = reinterpret_cast<std::byte*>(lowest);
    reach = end - lowest;
    staged |= reach > COMM_MAX_BYTES;
}

Staging::Staging(std::shared_ptr<Counterpart> counterpart, Side& input, Side& output)
    : counterpart_(std::move(counterpart)), input_(give_room(input)), output_(give_room(output)) {
    if (output.staged) staged_outputs_.assign(output.blocks.begin(), output.blocks.end());
    if (!input.staged) return;
    std::byte* to = input_.get();
    for (const Block& block : input.blocks) {
        const int device = gpu_to_copy(block);
        device == COMM_HOST ? block.pack(to) : cuda::copy_to_host(to, block.data(), block.bytes(), device);
        to += block.bytes();
    }
}

void Staging::begin_group(bool on_stream) {
    check(comm_group_start());
    grouped_ = true;
    if (on_stream) stream_ = counterpart_->stream();
}

void Staging::end_call(comm_status_t status) {
    if (!grouped_) return check(status);
    const comm_status_t of_group = comm_group_end(&request_);
    check(of_group);
    check(status);
}

bool Staging::ends_within(double seconds) const {
    int done = 0;
    return request_ == nullptr || comm_wait_for(request_, seconds, &done) != COMM_OK || done != 0;
}

void Staging::finish() const {
    if (request_ != nullptr) check(comm_wait(request_));
    const std::byte* from = output_.get();
    for (const Block& block : staged_outputs_) {
        const int device = gpu_to_copy(block);
        device == COMM_HOST ? block.unpack(from) : cuda::copy_to_gpu(block.data(), from, block.bytes(), device);
        from += block.bytes();
    }
}

void stage_overlaps(Side& input, Side& output, bool in_place) {
    output.staged = output.staged || overlaps_itself(output);
    if (!input.staged && !output.staged && !in_place && overlap(input, output)) {
        (output.bytes < input.bytes ? output : input).staged = true;
    }
}

bool stage_for_cuda(Communicator& communicator, int device, Side& input, Side& output) {
    const cuda::Residence from = find_residence(input, communicator, device);
    const cuda::Residence to = find_residence(output, communicator, device);
    if (device == COMM_HOST) return false;
    const auto pageable = [](const Side& side, cuda::Residence residence) {
        return side.bytes > 0 && (side.staged || residence.pageable());
    };
    if (!pageable(input, from) && !pageable(output, to)) return input.bytes + output.bytes > 0;
    // One call cannot have both pageable memory and what a stream orders.
    input.staged |= !from.pageable();
    output.staged |= !to.pageable();
    return false;
}

}  // namespace comm::mpi
