// What the core knows of a transport. Nothing here blocks, and every failure is a thrown Error.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectives/topology.hpp"
#include "lib/base/bytes.hpp"
#include "lib/base/descriptor.hpp"
#include "lib/base/error.hpp"
#include "lib/base/log.hpp"
#include "lib/base/settings.hpp"
#include "lib/base/wire.hpp"
#include "lib/memory/region.hpp"

namespace comm {

// Goes before the data of every step, so that the receiver can tell that both ranks are in the same call.
struct StepHeader {
    uint64_t digest;  // of every collective so far, this one included
    uint64_t bytes;   // that the step moves

    bool operator==(const StepHeader&) const = default;
};

enum class Arrival : uint8_t { none, matching, different };

// Written by one thread at a time and read by any.
class Counter {
public:
    void add(uint64_t amount) { value_.store(get() + amount, std::memory_order_relaxed); }
    [[nodiscard]] uint64_t get() const { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<uint64_t> value_{0};
};

// See comm_counters_t. A link counts `copied` and `messages`; the core counts the rest.
struct Counters {
    Counter sent, received, copied, messages, nanoseconds_stalled;
};

// What a thread that is about to sleep needs from a link.
struct Interest {
    bool arrival = false;    // bytes or a signal
    bool departure = false;  // room to send, or the end of what `settled` and `delivered` wait for
};

// A descriptor to sleep on, with poll's events.
struct Wakeup {
    int descriptor;
    short events;
};

// What comes next on a link. An offer is a body whose sender waits to be told how to send it.
enum class Ahead : uint8_t { nothing, bytes, offer };

// Lets two ranks of one host agree to leave a body on the sender's GPU, for the receiver's GPU to read.
class Sideband {
public:
    // The sender puts an offer in the stream, if there is room, and sends nothing more until it has the answer.
    virtual bool offer() = 0;
    [[nodiscard]] virtual std::optional<bool> answer() = 0;
    // The receiver takes the offer that is ahead. Reading on instead declines it.
    virtual void accept() = 0;
    // Counts the frames that the receiver has read. `repay` throws if the sender gave up meanwhile.
    virtual void repay() = 0;
    [[nodiscard]] virtual uint64_t repaid() = 0;

protected:
    ~Sideband() = default;
};

// A reliable, ordered stream of bytes each way between two ranks. One thread at a time uses it.
// A link holds a bounded amount of data, and delivers what it has accepted without being called again, loans apart.
class Link {
public:
    static constexpr size_t longest_head = 32;
    // A body up to this long is fastest if `peek` shows it together with its head.
    static constexpr size_t longest_short = 8 * kib;
    static constexpr size_t smallest_direct = 64 * kib;

    Link() = default;
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    virtual ~Link() = default;

    // Accepts a prefix of `head` followed by `body`, perhaps none, and returns its length.
    // Given the `region` that holds `body`, the link may borrow the body and not copy it: see `settled`.
    virtual size_t send(Bytes head, Bytes body, Region* region) = 0;

    // Moves loans on, and says whether all have ended, so that the lent memory is the caller's again.
    virtual bool settled() { return true; }

    // Whether all that was accepted is with the peer, so that closing this end loses nothing.
    virtual bool delivered() { return settled(); }

    // The next bytes that have arrived, in place: none, or at least `least`, which is a whole head or one element of
    // a body (1, 2, 4 or 8 bytes). The caller means to consume `wanted` in all. Valid until the next call that takes
    // or looks at arrivals; sending leaves it alone.
    virtual Bytes peek(size_t least, size_t wanted) = 0;
    virtual void consume(size_t bytes) = 0;

    // Fills a prefix of `into`, perhaps none, and returns its length. Given the `region` that holds `into`, the link
    // may let the peer write there; the caller then calls again with the rest until all is filled, or calls `halt`.
    virtual size_t receive(MutableBytes into, Region* region);

    // A barrier's message: a stamp alone. `signal` returns false if it must be called again.
    // A peer is never more than one signal ahead, and is that only if the signal before matched on every rank.
    virtual bool signal(const StepHeader& stamp);
    virtual Arrival signalled(const StepHeader& expected);

    // The waiting protocol is: arm, try everything once more, sleep on `wakeups` if nothing moved, disarm.
    // From `arm` on, one of the descriptors that it appends becomes ready when a thing of `interest` happens.
    virtual void arm(Interest interest, std::vector<Wakeup>& wakeups) = 0;
    virtual void disarm() {}

    // After a failure: once this returns, nothing writes the caller's memory, and a peer that reads it knows not to
    // trust it. The link is only destroyed afterwards.
    virtual void halt() noexcept {}

    // For memory on a GPU, which the processor must not touch. If the link `reaches` a region, it only lends a body
    // there of `smallest_direct` bytes or more, and only lets the peer write there when an offer is ahead. What it
    // has received there, the GPU can read.
    virtual bool reaches(Region& /*region*/) { return false; }
    virtual Ahead look_ahead() { return Ahead::bytes; }
    virtual Sideband* sideband() { return nullptr; }

    [[nodiscard]] Counters& counters() { return counters_; }

protected:
    explicit Link(Counters& of_another) : counters_(of_another) {}

private:
    Counters own_counters_;
    Counters& counters_ = own_counters_;
    size_t signal_sent_ = 0;
};

// One end of a link in the making. The two ends swap cards, connect, and prove the link with a small write.
// If either end throws, both take the next transport, and the error's text is logged as the reason.
class Handshake {
public:
    Handshake() = default;
    Handshake(const Handshake&) = delete;
    Handshake& operator=(const Handshake&) = delete;
    virtual ~Handshake() = default;

    [[nodiscard]] virtual Message card() const = 0;
    // The peer may not have connected its own end yet.
    virtual void connect(Bytes peer_card) = 0;
    // Called again and again once both ends have connected, until it returns the proven link.
    virtual std::unique_ptr<Link> prove() = 0;
};

// The other end of a link to be made.
struct Pairing {
    int member;    // the peer's rank in the job's first communicator
    bool leads;    // true at exactly one end
    uint64_t key;  // the same at both ends, secret, and of this link alone
};

// Opened once for a job and used by its control thread. It outlives its handshakes and links.
class Transport {
public:
    Transport() = default;
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;
    virtual ~Transport() = default;

    [[nodiscard]] virtual const char* name() const = 0;
    [[nodiscard]] virtual bool crosses_hosts() const = 0;
    [[nodiscard]] virtual LinkCost cost() const = 0;
    virtual std::unique_ptr<Handshake> prepare(const Pairing& pairing) = 0;

    // From any thread: whether its links have a sideband, and a proof that they will reach a region on a GPU, whose
    // last byte is known. It throws the reason if they will not.
    [[nodiscard]] virtual bool has_sideband() const { return false; }
    virtual void prove_reach(Region& /*region*/, std::byte /*last*/) {
        throw Error(COMM_ERR_UNSUPPORTED, "{} moves only host memory", name());
    }
};

class Connector;

// What a transport is opened with. All of it outlives the transport.
struct TransportContext {
    const Settings& settings;
    const Log& log;
    Connector* connector = nullptr;  // null where the transport is opened only to probe, and makes no link
};

// Opens an entry of COMM_TRANSPORTS. Throws COMM_ERR_UNSUPPORTED if this build or machine has no such thing,
// COMM_ERR_SYSTEM if it has one that does not work, and COMM_ERR_ARGUMENT for a setting that init must refuse.
std::unique_ptr<Transport> open_transport(const std::string& entry, const TransportContext& context);

}  // namespace comm
