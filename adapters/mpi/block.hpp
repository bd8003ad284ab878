// Elements of one datatype in the program's memory, and their copying to and from the form in which libcomm moves them.
#pragma once

#include <cstddef>

#include "datatype.hpp"

namespace comm::mpi {

inline const Type no_type;

// By way of an integer, since MPI_BOTTOM is the null pointer.
inline std::byte* displaced(const void* buffer, Count bytes) {
    return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(buffer) + static_cast<uintptr_t>(bytes));
}

class Block {
public:
    Block() = default;

    Block(const void* buffer, Count count, const Type& type)
        : buffer_(buffer), count_(static_cast<size_t>(count)), type_(&type) {
        if (count_ > type.most) fail(err_count);
        if (count_ > 0 && (is_in_place(buffer) || data() == nullptr) && type.size > 0) fail(err_buffer);
    }

    // Programs give any datatype, or none, with a count of zero.
    Block(const void* buffer, Count count, Datatype type)
        : Block(buffer, count, count == 0 ? no_type : type_of(type)) {}

    // The block of the same length that starts `bytes`, or `elements`, or `blocks` of that length further on.
    [[nodiscard]] Block after_bytes(Count bytes) const { return Block(displaced(buffer_, bytes), count_, type_); }
    [[nodiscard]] Block after_elements(Count elements) const { return after_bytes(elements * type_->extent); }
    [[nodiscard]] Block after_blocks(int blocks) const { return after_elements(blocks * static_cast<Count>(count_)); }
    // This and the blocks that follow it.
    [[nodiscard]] Block times(int blocks) const { return Block(buffer_, count_ * static_cast<size_t>(blocks), type_); }

    [[nodiscard]] size_t count() const { return count_; }
    [[nodiscard]] size_t bytes() const { return count_ * type_->size; }
    [[nodiscard]] std::byte* data() const { return displaced(buffer_, type_->true_start); }
    // Whether libcomm can use it where it is.
    [[nodiscard]] bool contiguous() const { return count_ <= type_->most_contiguous; }
    // Whether it would be, if libcomm could write the padding of its elements.
    [[nodiscard]] bool padded() const { return type_->value_bytes > 0; }

    // Device memory is for the MPI beneath to pack, so it must not be contiguous or padded.
    void pack(std::byte* to) const;
    void unpack(const std::byte* from) const;

private:
    Block(const void* buffer, size_t count, const Type* type) : buffer_(buffer), count_(count), type_(type) {}

    template <class Copy>
    void in_pieces(Copy copy) const;
    void copy_fields(std::byte* to, const std::byte* from) const;

    const void* buffer_ = nullptr;
    size_t count_ = 0;
    const Type* type_ = &no_type;
};

}  // namespace comm::mpi
