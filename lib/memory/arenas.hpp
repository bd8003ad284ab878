#pragma once

#include <map>
#include <mutex>
#include <set>

#include "lib/memory/region.hpp"

namespace comm {

// Cuts the pool's buffers out of regions, by best fit. Small buffers share arenas, since each arena costs a descriptor,
// and a mapping or registration per peer. It must outlive its buffers.
class Arenas {
public:
    static constexpr size_t alignment = 256;
    static constexpr size_t arena_bytes = 8 * mib;

    struct Buffer {
        MutableBytes bytes;
        Hold hold;  // any thread may drop the last one, which frees the buffer and allocates nothing
    };

    Buffer allocate(size_t bytes);

private:
    using Gaps = std::set<std::pair<size_t, std::byte*>>;  // by length, then address

    struct Block {
        size_t bytes;
        std::shared_ptr<Region> arena;
        Gaps::node_type gap;  // while it is in use: the entry that it will need in `gaps_`
    };
    using Blocks = std::map<std::byte*, Block>;

    std::optional<Blocks::iterator> take(size_t bytes);
    Blocks::iterator take_from_new_arena(size_t bytes);
    Blocks::iterator cut(Blocks::iterator block, size_t bytes);
    void give_back(Blocks::iterator block) noexcept;

    std::mutex mutex_;
    Blocks blocks_;  // which cover the arenas
    Gaps gaps_;      // the blocks that are free
};

}  // namespace comm
