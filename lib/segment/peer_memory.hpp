#pragma once

#include <unordered_map>

#include "lib/segment/ring.hpp"

namespace comm::segment {

// Lets the peers of a ring read a caller's buffer where it lies: in the pool, or through the kernel.
class PeerMemory {
public:
    explicit PeerMemory(Ring& ring) : ring_(ring) {}

    // Hands the region to those of these ranks that lack it, and says whether all of them will be able to read it.
    bool share(Region& region, std::span<const int> readers);
    // For after a step's reading, so that no descriptor stays in flight: those of all the user's processes together
    // count against `ulimit -n`, beyond which none of them can pass another.
    void take_notices();
    std::shared_ptr<const Mapping> region(uint64_t id) { return ring_.inbox().region(ring_.address().inbox, id); }

    // Tries once whether this rank may copy from every peer, and tells them.
    void probe();
    // Whether every peer has said so, and nothing here now stands in the way of copying these bytes.
    bool may_be_copied(Bytes bytes);
    static void copy(MutableBytes to, const Ring::Peer& from, uint64_t address);

private:
    struct Shared {
        std::weak_ptr<Region> region;
        std::vector<bool> told{};  // for each peer, whether it has the region
    };

    bool tell(const Ring::Peer& peer, Notice::Kind kind, uint64_t id, const Descriptor& file = {});
    void withdraw_freed_regions();

    Ring& ring_;
    std::unordered_map<uint64_t, Shared> shared_;
    size_t permitted_ = 0;  // the first so many peers may copy
};

}  // namespace comm::segment
