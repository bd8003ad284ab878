#include "lib/collective/input_copy.hpp"

#include <algorithm>
#include <array>

#include "lib/gpu/stream_queue.hpp"
#include "lib/reduce/types.hpp"

namespace comm {
namespace {

// The weight is repeated along a tile, small enough to stay in cache, so that the kernels for COMM_PROD can apply it.
size_t tile_for(const Call& call) { return call.staging->weighted ? (call.gpu == nullptr ? 16 * kib : 4 * mib) : 0; }

// A sum with an output as long as its input can run in place there.
bool fits_output(const Call& call) { return call.staging->weighted && call.output.size() == call.input.size(); }

class Worker {
public:
    explicit Worker(const Call& call)
        : mover_(call.gpu == nullptr ? nullptr : &call.gpu->mover()),
          dtype_(static_cast<comm_dtype_t>(call.signature.dtype)) {}

    void copy(MutableBytes to, Bytes from) const {
        mover_ != nullptr ? mover_->copy(to.data(), from) : copy_bytes(to, from);
    }

    void repeat_weight(MutableBytes tile, const Staging& staging) const {
        const size_t element = size_of(dtype_);
        if (staging.weight_at != nullptr) {
            copy(tile, {staging.weight_at, element});
        } else if (mover_ != nullptr) {
            mover_->store(tile.first(element), staging.weight);
        } else {
            copy(tile, bytes_of(staging.weight).first(element));
        }
        for (size_t filled = element; filled < tile.size(); filled *= 2) {
            copy(tile.subspan(filled), tile.first(std::min(filled, tile.size() - filled)));
        }
    }

    void multiply(MutableBytes to, const std::byte* left, const std::byte* right) const {
        const std::array operands{left, right};
        if (mover_ != nullptr) return mover_->reduce(to, operands, dtype_, COMM_PROD, 1);
        find_kernel(dtype_, COMM_PROD)(to.data(), operands, to.size() / size_of(dtype_), 1);
    }

private:
    gpu::WorkQueue* mover_;
    comm_dtype_t dtype_;
};

}  // namespace

size_t InputCopy::room_for(const Call& call) {
    return tile_for(call) + (fits_output(call) ? 0 : round_up(call.input.size(), 4 * kib));
}

const std::byte* InputCopy::stage(const Call& call) {
    const Bytes input = call.input;
    if (call.gpu == nullptr && host_room_.size() < room_for(call)) host_room_.resize(room_for(call));
    const MutableBytes room(call.gpu == nullptr ? host_room_.data() : call.staging->gpu_room, room_for(call));
    const MutableBytes tile = room.first(std::min(tile_for(call), input.size()));
    const MutableBytes copy = fits_output(call) ? call.output : room.subspan(tile_for(call), input.size());

    const Worker worker(call);
    if (call.staging->weighted) {
        worker.repeat_weight(tile, *call.staging);
        for (size_t at = 0; at < input.size(); at += tile.size()) {
            worker.multiply(copy.subspan(at, std::min(tile.size(), input.size() - at)), &input[at], tile.data());
        }
    } else {
        worker.copy(copy, input);
    }
    return copy.data();
}

}  // namespace comm
