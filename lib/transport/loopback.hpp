#pragma once

#include <algorithm>

#include "lib/memory/mapping.hpp"
#include "lib/transport/transport.hpp"

namespace comm {

// A link from a rank to itself, so that its messages to itself follow the rules of any others.
class LoopbackLink final : public Link, Sideband {
public:
    size_t send(Bytes head, Bytes body, Region* /*region*/) override {
        if (read_ == written_) read_ = written_ = 0;
        const MutableBytes room = frame_.bytes().subspan(written_);
        if (room.size() < head.size()) return 0;
        body = body.first(std::min(body.size(), room.size() - head.size()));
        copy_bytes(room, head);
        copy_bytes(room.subspan(head.size()), body);
        written_ += head.size() + body.size();
        return head.size() + body.size();
    }

    Bytes peek(size_t /*least*/, size_t /*wanted*/) override {
        if (look_ahead() == Ahead::offer) answer_ = false;
        return frame_.bytes().subspan(read_, written_ - read_);
    }
    void consume(size_t bytes) override { read_ += bytes; }
    void arm(Interest /*interest*/, std::vector<Wakeup>& /*wakeups*/) override {}

    Ahead look_ahead() override {
        if (read_ < written_) return Ahead::bytes;
        return answer_ ? Ahead::nothing : Ahead::offer;
    }
    Sideband* sideband() override { return this; }

private:
    bool offer() override {
        answer_.reset();
        return true;
    }
    std::optional<bool> answer() override { return answer_; }
    void accept() override { answer_ = true; }
    void repay() override { ++repaid_; }
    uint64_t repaid() override { return repaid_; }

    Mapping frame_{256 * kib};
    size_t written_ = 0;
    size_t read_ = 0;
    std::optional<bool> answer_ = false;  // none while an offer waits
    uint64_t repaid_ = 0;
};

}  // namespace comm
