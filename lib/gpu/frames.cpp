#include "lib/gpu/frames.hpp"

#include <comm/comm.h>

#include <algorithm>
#include <bit>

namespace comm::gpu {

constexpr size_t all_reserves = 4 * mib;
constexpr size_t large_count = 32;
static_assert(all_reserves / 4 / COMM_MAX_RANKS >= Frames::grain, "each rank has two links of two proxies");

Frames::Frames(MutableBytes arena, size_t owners)
    : arena_(arena),
      reserve_bytes_(std::min(std::bit_floor(all_reserves / owners), 256 * kib)),
      large_bytes_(std::bit_floor((arena.size() - all_reserves) / large_count)) {
    for (size_t frame = 0; frame < large_count; ++frame) {
        large_.push_back(arena.subspan(all_reserves + frame * large_bytes_).data());
    }
}

Frame Frames::take(Reserve& reserve, size_t wanted) {
    const bool small = !reserve.empty() && (wanted <= reserve_bytes_ || large_.empty());
    std::vector<std::byte*>& free = small ? reserve : large_;
    Frame frame;
    if (free.empty()) return frame;
    frame.start_ = {free.back(), Return{&free}};
    frame.size_ = std::min(wanted, small ? reserve_bytes_ : large_bytes_);
    free.pop_back();
    return frame;
}

}  // namespace comm::gpu
