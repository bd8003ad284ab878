#include "reduction.hpp"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "block.hpp"

namespace comm::mpi {
namespace {

// Packed elements, laid out again as their datatype says.
class Unpacked {
public:
    Unpacked(const std::byte* packed, Count count, const Type& type) {
        constexpr Count alignment = alignof(std::max_align_t);
        const Count last = (count - 1) * type.extent;
        const Count lowest = (type.true_start + std::min<Count>(last, 0)) & -alignment;
        const Count end = type.true_start + std::max<Count>(last, 0) + std::max(type.true_extent, type.extent);
        memory_ = std::make_unique_for_overwrite<std::byte[]>(static_cast<size_t>(end - lowest));
        buffer_ = displaced(memory_.get(), -lowest);
        Block(buffer_, count, type).unpack(packed);
    }

    [[nodiscard]] void* buffer() const { return buffer_; }

private:
    std::unique_ptr<std::byte[]> memory_;
    void* buffer_;
};

}  // namespace

Reduction::Custom::Custom(const Type& type, Op op)
    : comm_reduction_t{type.size, nullptr, this, 0}, type_(type), op_(op) {
    check(pmpi.Op_commutative(op, &commutative));
    combine = [](void* self, const void* in, void* inout, size_t count) {
        return code_of([&] {
            const Custom& custom = *static_cast<const Custom*>(self);
            for (size_t done = 0; done < count; done += INT_MAX) {
                const size_t offset = done * custom.element_bytes;
                custom.reduce(static_cast<const std::byte*>(in) + offset, static_cast<std::byte*>(inout) + offset,
                              std::min<size_t>(count - done, INT_MAX));
            }
        });
    };
}

void Reduction::Custom::reduce(const std::byte* in, std::byte* inout, size_t count) const {
    const auto elements = static_cast<int>(count);
    // The program's function may copy whole elements, padding and all.
    if (type_.most_plain > 0) {
        return check(pmpi.Reduce_local(in, inout, elements, type_.handle, op_));
    }
    const Unpacked left(in, elements, type_);
    const Unpacked right(inout, elements, type_);
    check(pmpi.Reduce_local(left.buffer(), right.buffer(), elements, type_.handle, op_));
    Block(right.buffer(), elements, type_).pack(inout);
}

}  // namespace comm::mpi
