#include "lib/reduce/custom.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "lib/base/bytes.hpp"

namespace comm {
namespace {

struct alignas(cache_line) AlignedLine {
    std::array<std::byte, cache_line> bytes;
};

// The caller's function takes two aligned operands and overwrites one, while ours are many, unaligned and read-only.
// So a tile of each goes through rooms, one for each level of the canonical order.
class CustomFold {
public:
    CustomFold(const comm_reduction_t& reduction, size_t room_bytes)
        : reduction_(reduction),
          alignment_(std::min(cache_line, size_t{1} << std::countr_zero(reduction.element_bytes))),
          room_bytes_(room_bytes) {}

    [[nodiscard]] bool is_aligned(const std::byte* data) const {
        return reinterpret_cast<uintptr_t>(data) % alignment_ == 0;
    }

    // Leaves the result of `count` elements from byte `at` on in `into`, and overwrites `rooms`.
    void run(std::span<const std::byte* const> operands, size_t at, size_t count, std::byte* into,
             std::byte* rooms) const {
        if (operands.size() == 1) {
            const size_t bytes = count * reduction_.element_bytes;
            if (into != operands[0] + at) copy_bytes({into, bytes}, {operands[0] + at, bytes});
            return;
        }
        const size_t half = std::bit_floor(operands.size() - 1);
        run(operands.subspan(half), at, count, into, rooms);
        const std::byte* left = operands[0] + at;
        if (half > 1 || !is_aligned(left)) {
            run(operands.first(half), at, count, rooms, rooms + room_bytes_);
            left = rooms;
        }
        if (const int code = reduction_.combine(reduction_.context, left, into, count); code != 0)
            throw CustomReductionFailure{code};
    }

private:
    const comm_reduction_t& reduction_;
    size_t alignment_;
    size_t room_bytes_;
};

}  // namespace

void reduce_custom(const comm_reduction_t& reduction, std::byte* out, std::span<const std::byte* const> operands,
                   size_t count) {
    const size_t element = reduction.element_bytes;
    const size_t room_count = 1 + static_cast<size_t>(std::bit_width(operands.size() - 1));
    std::array<AlignedLine, 16 * kib / cache_line> on_stack;  // NOLINT(*-member-init): written before it is read
    const size_t tile = std::max<size_t>(on_stack.size() / room_count * cache_line / element, 1);
    const size_t lines = divide_up(tile * element, cache_line);
    std::vector<AlignedLine> on_heap(room_count * lines > on_stack.size() ? room_count * lines : 0);
    auto* const rooms = reinterpret_cast<std::byte*>(on_heap.empty() ? on_stack.data() : on_heap.data());

    const CustomFold fold(reduction, lines * cache_line);
    const bool direct = fold.is_aligned(out) && std::ranges::count(operands.first(operands.size() - 1), out) == 0;
    for (size_t done = 0; done < count; done += tile) {
        const size_t length = std::min(tile, count - done);
        const MutableBytes result(out + done * element, length * element);
        fold.run(operands, done * element, length, direct ? result.data() : rooms, rooms + lines * cache_line);
        if (!direct) copy_bytes(result, {rooms, result.size()});
    }
}

}  // namespace comm
