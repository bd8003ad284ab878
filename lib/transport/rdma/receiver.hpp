#pragma once

#include <deque>

#include "lib/transport/rdma/flush.hpp"
#include "lib/transport/rdma/outbox.hpp"

namespace comm::rdma {

// The incoming half of a channel's stream. It grants the ranges that its user expects or the peer asks for, and puts
// what lands back in order. It never polls.
class Receiver {
public:
    Receiver(Worker& worker, Connection& connection, Outbox& outbox, Flusher& flusher)
        : worker_(worker), connection_(connection), outbox_(outbox), flusher_(flusher) {}

    // As those of ByteStream and ZeroCopy.
    [[nodiscard]] Bytes peek() const;
    void consume(size_t bytes);
    [[nodiscard]] Ahead look_ahead(RailMask reaching) const;
    [[nodiscard]] uint64_t consumed() const { return consumed_; }
    // Consumes what has been written straight to the start of `into`, and returns its length.
    size_t take_in_place(MutableBytes into);

    // Granting takes three steps, of which the first two are the user's alone and need no lock.
    void expect(const Expectation& expectation);
    void register_ahead(RegistrationCache& cache);
    enum class Need : uint8_t {
        later,   // the user has only announced these bytes
        soon,    // it is reading
        at_once  // it has found nothing to read
    };
    void grant(Need need);
    [[nodiscard]] bool may_grant() const { return !expected_.empty(); }
    // The user waits for the next bytes. Says whether the peer does too, for a grant.
    bool await(MutableBytes into, Region* region);

    void on_message(const Header& header, Bytes payload, Buffer cell);
    // Whether the peer waits to hear from this end.
    [[nodiscard]] bool owes_reply() const;
    bool reply();

    // Whether the peer may still write.
    [[nodiscard]] bool has_open_grants() const;
    // Once the peer cannot write: returns how much has arrived, and keeps just that.
    uint64_t seal() noexcept;
    // Gives back all buffers.
    void clear() noexcept;

private:
    // Bytes that have landed and are unread.
    struct Segment {
        uint64_t offset;
        Bytes bytes;
        uint32_t cost = 0;  // of an eager message
        Buffer cell = {};   // one of these two holds an eager message
        Message copy = {};

        [[nodiscard]] uint64_t end() const { return offset + bytes.size(); }
    };
    struct Expected : Expectation {
        std::optional<Keys> keys;
    };
    // A range that has been granted.
    struct Target {
        uint64_t offset;
        size_t bytes;
        std::byte* memory = nullptr;  // null if it is to come eagerly
        Buffer frame = {};
        bool on_gpu = false;

        [[nodiscard]] uint64_t end() const { return offset + bytes; }
    };
    struct Request {
        uint64_t offset = 0;
        uint64_t end = 0;
        RailMask rails = 0;
    };

    [[nodiscard]] bool requested() const { return request_.offset <= consumed_ && consumed_ < request_.end; }
    [[nodiscard]] bool next_is_granted() const { return !targets_.empty() && targets_.front().offset <= consumed_; }
    [[nodiscard]] bool next_is_on_gpu() const { return next_is_granted() && targets_.front().on_gpu; }
    [[nodiscard]] size_t frame_allowance(Need need) const;
    void grant_in_place(const Expected& expected, size_t bytes);
    void grant_frame(uint64_t offset, size_t bytes);
    void grant_eagerly();
    void count_frame_use();
    void land(Segment segment);
    void acknowledge();

    Worker& worker_;
    Connection& connection_;
    Outbox& outbox_;
    Flusher& flusher_;

    uint64_t consumed_ = 0;
    uint64_t landed_ = 0;           // with no gap
    std::deque<Segment> segments_;  // by offset
    size_t unread_cost_ = 0;
    uint64_t ack_wanted_until_ = 0;

    std::deque<Expected> expected_;  // and not yet granted
    std::deque<Target> targets_;     // by offset
    uint64_t granted_until_ = 0;
    std::vector<Grant> unsent_;
    Request request_;
    size_t frames_ = 0;
    bool uses_frames_ = false;

    // Of the one target on a GPU.
    Keys gpu_keys_;
    Flusher::Reads flush_;
};

}  // namespace comm::rdma
