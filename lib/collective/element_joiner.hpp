#pragma once

#include <algorithm>
#include <bit>
#include <map>
#include <utility>
#include <vector>

#include "lib/transport/link.hpp"

namespace comm {

// Shows a reduction whole elements of its peers' streams. A link keeps only the shortest elements in one piece, so any
// other that arrives in parts is joined here.
class ElementJoiner {
public:
    // As ByteStream::peek, for at least one element.
    Bytes peek(int peer, ByteStream& stream, size_t element, size_t wanted) {
        if (element <= sizeof(uint64_t) && std::has_single_bit(element)) return stream.peek(element, wanted);
        std::vector<std::byte>& joined = joined_[peer];
        while (joined.size() < element) {
            const Bytes arrived = stream.peek(1, wanted - joined.size());
            if (arrived.empty() || (joined.empty() && arrived.size() >= element)) return arrived;
            const Bytes part = arrived.first(std::min(arrived.size(), element - joined.size()));
            joined.insert(joined.end(), part.begin(), part.end());
            stream.consume(part.size());
            moved_ = true;
        }
        return joined;
    }
    void consume(int peer, ByteStream& stream, size_t bytes) {
        const auto found = joined_.find(peer);
        found == joined_.end() || found->second.empty() ? stream.consume(bytes) : found->second.clear();
    }

    // Whether it has taken any bytes since it was last asked.
    bool moved() { return std::exchange(moved_, false); }
    // After a call.
    void release() noexcept { joined_.clear(); }

private:
    std::map<int, std::vector<std::byte>> joined_;  // by peer
    bool moved_ = false;
};

}  // namespace comm
