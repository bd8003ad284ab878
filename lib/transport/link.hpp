// A link between two ranks, and the interfaces that a transport offers on it. Nothing here blocks, every failure is a
// thrown Error, and one thread at a time uses a link.
#pragma once

#include <atomic>
#include <optional>

#include "lib/base/error.hpp"
#include "lib/memory/region.hpp"
#include "lib/net/poller.hpp"

namespace comm {

// A reliable, ordered stream of bytes each way. It holds a bounded amount of data, and delivers what it has accepted
// without being called again.
class ByteStream {
public:
    static constexpr size_t longest_head = 32;
    // A body up to this long is fastest if `peek` shows it together with its head.
    static constexpr size_t longest_short = 8 * kib;

    // Accepts a prefix of `head` followed by `body`, perhaps none, and returns its length.
    virtual size_t send(Bytes head, Bytes body) = 0;
    // Whether the peer has all that was accepted, so that closing this end loses nothing.
    virtual bool acknowledged() { return true; }

    // The next bytes that have arrived, in place: none, or at least `least`, which is a whole head or one element of
    // a body (1, 2, 4 or 8 bytes). The caller means to consume `wanted` in all. Valid until the next call that takes
    // or looks at arrivals; sending leaves it alone.
    virtual Bytes peek(size_t least, size_t wanted) = 0;
    virtual void consume(size_t bytes) = 0;
    // Fills a prefix of `into`, perhaps none, and returns its length.
    virtual size_t receive(MutableBytes into) = 0;

protected:
    ~ByteStream() = default;
};

// Goes before the data of every step, so that the receiver can tell that both ranks are in the same call.
struct StepHeader {
    uint64_t digest;  // of every collective so far, this one included
    uint64_t bytes;   // that the step moves

    bool operator==(const StepHeader&) const = default;
};

enum class Arrival : uint8_t { none, matching, different };

// A barrier's message: a header alone. A peer is never more than one signal ahead, and is that only if the signal
// before matched on every rank.
class Signal {
public:
    // Returns false if it must be called again.
    virtual bool notify(const StepHeader& header) = 0;
    virtual Arrival test(const StepHeader& expected) = 0;

protected:
    ~Signal() = default;
};

// What comes next in the stream. A request stands for a body whose sender waits to be told how to send it.
enum class Ahead : uint8_t { nothing, bytes, request };

// Stands for a link's sends up to some moment.
using Ticket = uint64_t;

// Bytes of the stream that the receiver is ready for before they come.
struct Expectation {
    uint64_t offset;  // in the stream
    size_t bytes;
    std::byte* into = nullptr;  // where they will be received, if that is in a region; null if they will be peeked at
    Region* region = nullptr;

    [[nodiscard]] uint64_t end() const { return offset + bytes; }
    void drop_front(size_t count) {
        offset += count;
        bytes -= count;
        if (into != nullptr) into += count;
    }
};

// Moves bodies of the stream from and to their own memory without a copy, where that pays.
class ZeroCopy {
public:
    static constexpr size_t smallest_direct = 64 * kib;

    // As ByteStream::send, but `body` may still be read until a ticket taken afterwards is completed.
    // `region` holds the body, or is null.
    virtual size_t send(Bytes head, Bytes body, Region* region) = 0;
    virtual Ticket ticket() = 0;
    virtual bool completed(Ticket ticket) = 0;

    // As ByteStream::receive, but the peer may be granted `into`: call again with the rest until all is filled.
    virtual size_t receive(MutableBytes into, Region& region) = 0;
    // Lets the peer write a body without asking first. Expectations come in the order of the stream, whose first
    // unread byte is at offset `consumed`.
    virtual void expect(const Expectation& /*expectation*/) {}
    virtual uint64_t consumed() { return 0; }

    // After a failure: once this returns, nothing writes the caller's memory, and a peer that reads it knows not to
    // trust it. The link is only destroyed afterwards.
    virtual void revoke() noexcept = 0;

    // Whether the CPU never touches the region, given that a body sent from it has `smallest_direct` bytes or more.
    // Nothing is received into one on a GPU except while a request is ahead that can be written there.
    virtual bool reaches(Region& /*region*/) { return false; }
    virtual Ahead look_ahead(Region& /*region*/) { return Ahead::bytes; }

protected:
    ~ZeroCopy() = default;
};

// What has become of the bytes that a link has accepted.
enum class Backlog : uint8_t {
    none,     // the peer can read them all
    refused,  // the rest waits until the peer reads
    moving,   // some are on their way
    unknown,
};

// Lets another link take this one's place when it fails. Offsets count from its own first byte each way.
class Resumable {
public:
    // Its failure, as opposed to its user's. COMM_ERR_ABORTED is for one that was brought about on purpose.
    static bool is_failure(const Error& error) {
        return error.status() == COMM_ERR_PEER_LOST || error.status() == COMM_ERR_ABORTED;
    }

    // How many of the bytes sent will reach the peer's user whatever happens to the link, and are no longer read here.
    virtual uint64_t kept_by_peer() = 0;
    // Throws if the link has failed, whether or not it is in use.
    virtual void check() = 0;
    // Takes nothing more from the peer, and returns how many bytes have arrived. The rest of them can still be read.
    virtual uint64_t seal() = 0;
    // Whether the peer is known to have no room for the bytes that it has not acknowledged.
    virtual bool peer_is_full() { return false; }

protected:
    ~Resumable() = default;
};

// Written by one thread at a time and read by any.
class Counter {
public:
    void add(uint64_t amount) { value_.store(get() + amount, std::memory_order_relaxed); }
    [[nodiscard]] uint64_t get() const { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<uint64_t> value_{0};
};

// See comm_counters_t. A link counts `copied` and `messages`; its users count the rest.
struct Counters {
    Counter sent, received, copied, messages, nanoseconds_stalled;

    void clear_bytes() {
        for (Counter* const counter : {&sent, &received, &copied}) counter->add(-counter->get());
    }
};

// What a thread that is about to sleep needs from a link.
struct Interest {
    bool arrival = false;    // bytes or a signal
    bool departure = false;  // room to send, or the end of what `completed` and `delivered` wait for

    bool operator==(const Interest&) const = default;
};

// A peer's end of a link or of a segment, as a thread that waits for it sees it.
class Waitable {
public:
    virtual ~Waitable() = default;

    // The waiting protocol is: arm, try everything once more, wait on `poller` if nothing moved, disarm.
    // From `arm` on, one of the descriptors that it watches becomes ready when a thing of `interest` happens.
    virtual void arm(Interest interest, Poller& poller) = 0;
    virtual void disarm() {}

    [[nodiscard]] Counters& counters() const { return *counters_; }
    // For a link that is part of another, before it is used.
    void count_in(Counters& counters) { counters_ = &counters; }

private:
    Counters* counters_ = &own_counters_;
    Counters own_counters_;
};

// Owns the parts that a transport offers between two ranks.
class Link : public Waitable {
public:
    struct Parts {
        ByteStream& stream;
        Signal* signal = nullptr;  // without one, signals travel in the stream
        ZeroCopy* zero_copy = nullptr;
        Resumable* resumable = nullptr;
    };

    explicit Link(const Parts& parts);

    [[nodiscard]] ByteStream& stream() const { return stream_; }
    [[nodiscard]] Signal& signal() const { return signal_; }
    [[nodiscard]] ZeroCopy* zero_copy() const { return zero_copy_; }
    [[nodiscard]] Resumable* resumable() const { return resumable_; }

    // These take the zero-copy part where the link has one, and else the stream.
    size_t send_in_place(Region* region, Bytes head, Bytes body) {
        return zero_copy_ != nullptr ? zero_copy_->send(head, body, region) : stream_.send(head, body);
    }
    size_t receive_into(Region* region, MutableBytes into) {
        return zero_copy_ && region ? zero_copy_->receive(into, *region) : stream_.receive(into);
    }
    Ticket ticket() { return zero_copy_ != nullptr ? zero_copy_->ticket() : 0; }
    bool completed(Ticket ticket) { return ticket == 0 || zero_copy_->completed(ticket); }
    bool delivered() { return stream_.acknowledged() && completed(ticket()); }
    void halt() noexcept {
        if (zero_copy_ != nullptr) zero_copy_->revoke();
    }

protected:
    // A `receive` that copies what `peek` shows.
    size_t receive_by_copy(MutableBytes into);

private:
    struct StreamSignal final : Signal {
        explicit StreamSignal(ByteStream& carrier) : stream(carrier) {}
        bool notify(const StepHeader& header) override;
        Arrival test(const StepHeader& expected) override;

        ByteStream& stream;
        size_t sent = 0;
    };

    ByteStream& stream_;
    StreamSignal stream_signal_{stream_};
    Signal& signal_;
    ZeroCopy* zero_copy_;
    Resumable* resumable_;
};

// Collectives and messages between two ranks use separate links, so that neither waits behind the other.
enum class Lane : uint8_t { collectives, messages };

// A peer that holds up a call. `link` is null while it is being made.
struct Blocker {
    int peer;
    Waitable* link;
    Interest interest;

    bool operator==(const Blocker&) const = default;
};

// What a link's user throws in place of the link's Error.
struct LinkFailure {
    int peer;
    Error error;
};

template <class Action>
void blaming(int peer, Action action) {
    try {
        action();
    } catch (const Error& error) {
        throw LinkFailure{peer, error};
    }
}

}  // namespace comm
