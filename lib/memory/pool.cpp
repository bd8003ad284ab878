#include "lib/memory/pool.hpp"

#include <mutex>
#include <optional>

#include "lib/base/error.hpp"

namespace comm {
namespace {

// Small buffers share arenas, since each arena costs a descriptor, and a mapping or registration per peer.
constexpr size_t shared_arena = 8 * mib;
constexpr size_t alignment = 256;

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

// A region, cut into buffers by first fit. It lives as long as any of them is allocated or held.
class Pool::Arena : public std::enable_shared_from_this<Arena> {
public:
    struct Piece {
        MutableBytes bytes;
        Hold hold;
    };

    explicit Arena(size_t bytes) : region_(std::make_shared<Region>(bytes)), gaps_{{0, region_->bytes().size()}} {}

    std::optional<Piece> cut(size_t bytes) {
        const std::optional<size_t> offset = take(bytes);
        if (!offset) return {};
        const auto give_back = [arena = shared_from_this(), at = *offset, bytes](Region*) { arena->give(at, bytes); };
        return Piece{region_->bytes().subspan(*offset, bytes), Hold(region_.get(), give_back)};
    }

private:
    std::optional<size_t> take(size_t bytes) {
        const std::scoped_lock lock(mutex_);
        for (const auto& gap : gaps_) {
            const auto [offset, length] = gap;
            if (length < bytes) continue;
            if (length > bytes) gaps_.emplace(offset + bytes, length - bytes);
            gaps_.erase(offset);
            return offset;
        }
        return {};
    }

    void give(size_t offset, size_t bytes) {
        const std::scoped_lock lock(mutex_);
        if (const auto after = gaps_.extract(offset + bytes)) bytes += after.mapped();
        const auto next = gaps_.lower_bound(offset);
        if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
            std::prev(next)->second += bytes;
        } else {
            gaps_.emplace(offset, bytes);
        }
    }

    std::shared_ptr<Region> region_;
    std::mutex mutex_;
    std::map<size_t, size_t> gaps_;
};

Pool& Pool::of_process() {
    static Pool* const pool = new Pool;
    return *pool;
}

std::byte* Pool::allocate(size_t bytes) {
    const size_t rounded = round_up(std::max<size_t>(bytes, 1), alignment);
    std::optional<Arena::Piece> piece;
    if (rounded > shared_arena / 4) piece = std::make_shared<Arena>(round_up(rounded, huge_page))->cut(rounded);

    const std::scoped_lock lock(mutex_);
    // A forked child shares its parent's arenas, so it must cut nothing from them.
    if (std::exchange(generation_, fork_generation()) != generation_) arenas_.clear();
    std::erase_if(arenas_, [](const auto& arena) { return arena.expired(); });
    for (auto known = arenas_.begin(); !piece && known != arenas_.end(); ++known) {
        if (const std::shared_ptr<Arena> arena = known->lock()) piece = arena->cut(rounded);
    }
    if (!piece) {
        newest_ = std::make_shared<Arena>(shared_arena);
        arenas_.push_back(newest_);
        piece = newest_->cut(rounded);
    }
    auto [memory, hold] = std::move(piece).value();
    entries_.emplace(address_of(memory.data()), Entry{rounded, std::move(hold), true});
    empty_ = false;
    return memory.data();
}

std::byte* Pool::insert(Hold region, bool allocated) {
    const MutableBytes memory = region->bytes();
    const uintptr_t start = address_of(memory.data());
    const std::scoped_lock lock(mutex_);
    const auto next = entries_.lower_bound(start + memory.size());
    if (next != entries_.begin() && std::prev(next)->first + std::prev(next)->second.bytes > start) {
        throw Error(COMM_ERR_ARGUMENT, "pointer {} overlaps memory that is registered already, or from comm_mem_alloc",
                    static_cast<const void*>(memory.data()));
    }
    entries_.emplace(start, Entry{memory.size(), std::move(region), allocated});
    empty_ = false;
    return memory.data();
}

// Returns the pool's hold, to be dropped outside the lock, since that may deregister and unmap.
Hold Pool::erase(const void* start, bool allocated) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(address_of(start));
    if (found == entries_.end() || found->second.allocated != allocated) {
        throw Error(COMM_ERR_ARGUMENT, "pointer {} {}", start,
                    allocated ? "is not from comm_mem_alloc, or was freed already"
                              : "was not given to comm_mem_register, or was deregistered already");
    }
    Hold last = std::move(found->second.hold);
    entries_.erase(found);
    empty_ = entries_.empty();
    return last;
}

Hold Pool::find(Bytes bytes) {
    const uintptr_t start = address_of(bytes.data());
    const std::shared_lock lock(mutex_);
    const auto next = entries_.upper_bound(start);
    if (bytes.empty() || next == entries_.begin()) return nullptr;
    const auto& [base, entry] = *std::prev(next);
    return start + bytes.size() <= base + entry.bytes ? entry.hold : nullptr;
}

}  // namespace comm
