#include "lib/memory/arenas.hpp"

namespace comm {

Arenas::Buffer Arenas::allocate(size_t bytes) {
    bytes = round_up(std::max<size_t>(bytes, 1), alignment);
    if (bytes > arena_bytes / 4) {
        const auto own = std::make_shared<Region>(round_up(bytes, huge_page));
        return {own->bytes().first(bytes), own};
    }
    const std::optional<Blocks::iterator> found = take(bytes);
    const auto block = found ? *found : take_from_new_arena(bytes);
    return {{block->first, bytes}, Hold(block->second.arena.get(), [this, block](const Region* arena) {
                if (!arena->inherited()) give_back(block);
            })};
}

std::optional<Arenas::Blocks::iterator> Arenas::take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto gap = gaps_.lower_bound({bytes, nullptr});
    if (gap == gaps_.end()) return std::nullopt;
    const auto block = cut(blocks_.find(gap->second), bytes);
    block->second.gap = gaps_.extract(gap);
    return block;
}

Arenas::Blocks::iterator Arenas::take_from_new_arena(size_t bytes) {
    const auto arena = std::make_shared<Region>(arena_bytes);  // outside the lock, since it takes milliseconds
    std::byte* const start = arena->bytes().data();
    Gaps gap{{arena_bytes, start}};
    const std::scoped_lock lock(mutex_);
    const auto block = blocks_.emplace(start, Block{arena_bytes, arena, gap.extract(gap.begin())}).first;
    try {
        return cut(block, bytes);
    } catch (...) {
        blocks_.erase(block);
        throw;
    }
}

// Makes a gap of what the block has beyond `bytes`. If it throws, nothing has changed.
Arenas::Blocks::iterator Arenas::cut(Blocks::iterator block, size_t bytes) {
    const size_t rest = block->second.bytes - bytes;
    if (rest == 0) return block;
    Gaps gap{{rest, block->first + bytes}};
    blocks_.emplace(block->first + bytes, Block{rest, block->second.arena, {}});
    gaps_.merge(gap);
    block->second.bytes = bytes;
    return block;
}

void Arenas::give_back(Blocks::iterator block) noexcept {
    std::shared_ptr<Region> emptied;  // dropped after the lock, since that deregisters and unmaps
    const std::scoped_lock lock(mutex_);
    Gaps::node_type gap = std::move(block->second.gap);
    const auto claim = [&](Blocks::iterator neighbour) {
        return neighbour->second.arena == block->second.arena &&
               gaps_.erase({neighbour->second.bytes, neighbour->first}) > 0;
    };
    const auto join_next = [this](Blocks::iterator first) {
        first->second.bytes += std::next(first)->second.bytes;
        blocks_.erase(std::next(first));
    };
    if (std::next(block) != blocks_.end() && claim(std::next(block))) join_next(block);
    if (block != blocks_.begin() && claim(std::prev(block))) join_next(--block);

    // One empty arena is kept, or a loop of alloc and free would make and map one each time.
    if (block->second.bytes == arena_bytes && !gaps_.empty() && gaps_.rbegin()->first == arena_bytes) {
        emptied = std::move(block->second.arena);
        blocks_.erase(block);
        return;
    }
    gap.value() = {block->second.bytes, block->first};
    gaps_.insert(std::move(gap));
}

}  // namespace comm
