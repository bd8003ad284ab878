#pragma once

#include <algorithm>

#include "lib/memory/mapping.hpp"
#include "lib/transport/link.hpp"

namespace comm {

// A link from a rank to itself, so that its messages to itself follow the rules of any others.
class LoopbackLink final : ByteStream, public Link {
public:
    LoopbackLink() : Link({.stream = *this}) {}

    void arm(Interest /*interest*/, Poller& /*poller*/) override {}

private:
    size_t send(Bytes head, Bytes body) override {
        if (read_ == written_) read_ = written_ = 0;
        const MutableBytes room = frame_.bytes().subspan(written_);
        if (room.size() < head.size()) return 0;
        body = body.first(std::min(body.size(), room.size() - head.size()));
        copy_bytes(room, head);
        copy_bytes(room.subspan(head.size()), body);
        written_ += head.size() + body.size();
        return head.size() + body.size();
    }

    Bytes peek(size_t /*least*/, size_t /*wanted*/) override { return frame_.bytes().subspan(read_, written_ - read_); }
    void consume(size_t bytes) override { read_ += bytes; }
    size_t receive(MutableBytes into) override { return receive_by_copy(into); }

    Mapping frame_{256 * kib};
    size_t written_ = 0;
    size_t read_ = 0;
};

}  // namespace comm
