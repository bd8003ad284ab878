#include "block.hpp"

#include <algorithm>
#include <climits>
#include <cstring>

namespace comm::mpi {
namespace {

// Any number of packed bytes, as one element.
class PackedType {
public:
    explicit PackedType(size_t bytes) {
        constexpr size_t unit_bytes = size_t{1} << 30;
        const std::array counts{static_cast<int>(bytes / unit_bytes), static_cast<int>(bytes % unit_bytes)};
        const std::array<Count, 2> starts{0, static_cast<Count>(bytes - bytes % unit_bytes)};
        std::array parts{Datatype{}, pmpi.packed};
        check(pmpi.Type_contiguous(unit_bytes, pmpi.packed, parts.data()));
        check(pmpi.Type_create_struct(2, counts.data(), starts.data(), parts.data(), &handle_));
        check(pmpi.Type_commit(&handle_));
        check(pmpi.Type_free(parts.data()));
    }
    PackedType(const PackedType&) = delete;
    ~PackedType() { pmpi.Type_free(&handle_); }
    [[nodiscard]] Datatype handle() const { return handle_; }

private:
    Datatype handle_ = {};
};

// MPI_Pack counts bytes in an int, and some MPIs' refuses MPI_BOTTOM. A message to oneself has neither limit.
bool can_pack(const void* buffer, size_t bytes) { return buffer != nullptr && bytes <= INT_MAX; }

void send_to_self(const void* from, int from_count, Datatype from_type, void* to, int to_count, Datatype to_type) {
    static const Immortal<std::mutex> one_message;
    const std::scoped_lock lock(one_message.value);
    check(pmpi.Sendrecv(from, from_count, from_type, process->rank, 0, to, to_count, to_type, process->rank, 0,
                        process->private_world, status_ignore()));
}

}  // namespace

template <class Copy>
void Block::in_pieces(Copy copy) const {
    const size_t most = std::max<size_t>(INT_MAX / type_->size, 1);
    for (size_t done = 0; done < count_; done += most) {
        const size_t count = std::min(most, count_ - done);
        copy(displaced(buffer_, static_cast<Count>(done) * type_->extent), static_cast<int>(count), done * type_->size,
             count * type_->size);
    }
}

void Block::copy_fields(std::byte* to, const std::byte* from) const {
    const size_t index = std::max(type_->value_bytes, sizeof(int));
    for (size_t at = 0; at < bytes(); at += type_->size) {
        std::memcpy(to + at, from + at, type_->value_bytes);
        std::memcpy(to + at + index, from + at + index, sizeof(int));
    }
}

void Block::pack(std::byte* to) const {
    if (bytes() == 0) return;
    if (contiguous()) return static_cast<void>(std::memcpy(to, data(), bytes()));
    if (padded()) return copy_fields(to, data());
    in_pieces([&](const void* buffer, int count, size_t offset, size_t length) {
        if (int position = 0; can_pack(buffer, length)) {
            return check(pmpi.Pack(buffer, count, type_->handle, to + offset, static_cast<int>(length), &position,
                                   process->private_world));
        }
        send_to_self(buffer, count, type_->handle, to + offset, 1, PackedType(length).handle());
    });
}

void Block::unpack(const std::byte* from) const {
    if (bytes() == 0) return;
    if (contiguous()) return static_cast<void>(std::memcpy(data(), from, bytes()));
    if (padded()) return copy_fields(data(), from);
    in_pieces([&](void* buffer, int count, size_t offset, size_t length) {
        if (int position = 0; can_pack(buffer, length)) {
            return check(pmpi.Unpack(from + offset, static_cast<int>(length), &position, buffer, count, type_->handle,
                                     process->private_world));
        }
        send_to_self(from + offset, 1, PackedType(length).handle(), buffer, count, type_->handle);
    });
}

}  // namespace comm::mpi
