#include "lib/collective/input_copy.hpp"

#include <algorithm>
#include <array>

namespace comm {
namespace {

// The weight is repeated along a tile, small enough to stay in cache, so that the kernels for COMM_PROD can apply it.
size_t tile_for(const Call& call) { return call.input_copy->weighted ? call.processor->longest_turn() / 8 : 0; }

// A sum with an output as long as its input can run in place there.
bool fits_output(const Call& call) { return call.input_copy->weighted && call.output.size() == call.input.size(); }

void repeat_weight(MutableBytes tile, const Call& call) {
    const std::byte* const weight_at = call.input_copy->weight_at;
    copy_bytes(tile, {weight_at != nullptr ? weight_at : bytes_of(call.input_copy->weight).data(), call.element()});
    for (size_t filled = call.element(); filled < tile.size(); filled *= 2) {
        copy_bytes(tile.subspan(filled), tile.first(std::min(filled, tile.size() - filled)));
    }
}

}  // namespace

const std::byte* copy_input(const Call& call, std::vector<std::byte>& room) {
    const Bytes input = call.input;
    room.resize(std::max(room.size(), tile_for(call) + (fits_output(call) ? 0 : input.size())));
    const MutableBytes copy = fits_output(call) ? call.output : std::span(room).subspan(tile_for(call), input.size());
    if (!call.input_copy->weighted) {
        call.processor->copy(copy, input, input.size());
        return copy.data();
    }
    const MutableBytes tile = std::span(room).first(std::min(tile_for(call), input.size()));
    repeat_weight(tile, call);
    const Reduction product{find_kernel(call.dtype(), COMM_PROD), call.element(), call.dtype(), COMM_PROD};
    for (size_t at = 0; at < input.size(); at += tile.size()) {
        const std::array<const std::byte*, 2> factors{&input[at], tile.data()};
        call.processor->reduce(copy.subspan(at, std::min(tile.size(), input.size() - at)), factors, product, {}, false);
    }
    return copy.data();
}

}  // namespace comm
