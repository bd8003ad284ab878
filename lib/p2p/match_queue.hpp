#pragma once

#include <optional>
#include <vector>

#include "lib/call/call.hpp"
#include "lib/p2p/open_receives.hpp"

namespace comm {

// Thrown when a receive matches a send of another size.
struct SizeMismatch {
    const Call* receive;
    int sender;
    uint64_t bytes_sent;
};

// The sends and receives between this rank and one peer, matched in order per tag.
//
// A small message is sent eagerly, and kept by the receiver while it is unexpected; a window of credit bounds how much
// of that there can be. Any other takes a rendezvous: a request-to-send, a clear-to-send, then the bytes.
class MatchQueue {
public:
    static constexpr size_t largest_eager = 32 * kib;

    MatchQueue(int peer, OpenReceives& open) : peer_(peer), open_(open) {}

    // A receive from any source comes here only if an unexpected message has its tag.
    void post(Task& task);
    // Does what can be done now, appends the tasks that it completes, and says whether anything moved.
    // If it `listens`, it reads even though no task needs that.
    bool advance(Link& link, std::vector<Task*>& completed, bool listens = false);

    [[nodiscard]] bool busy() const { return !pending_.empty(); }
    // Whether an open receive could match what the peer sends.
    [[nodiscard]] bool listening() const { return standing_ > 0 || !open_.from_any.empty(); }
    // When the oldest unexpected message with that tag came, among OpenReceives::events.
    [[nodiscard]] std::optional<uint64_t> arrival_of(int32_t tag) const;
    // Forgets the standing receives for which `cancelled(posted)` holds.
    void forget_standing(auto cancelled) {
        posted_.erase_if([&](const Posted& posted) { return cancelled(posted) && standing_-- > 0; });
    }
    // The unfinished tasks, but for open receives.
    [[nodiscard]] const TaskList& pending() const { return pending_; }
    [[nodiscard]] Interest interest() const {
        return {.arrival = true, .departure = !send_queue_.empty() || !unsettled_.empty()};
    }

private:
    // The counters wrap within the first few messages, so that every test crosses that point.
    static constexpr uint32_t first_count = UINT32_MAX - 2;

    struct Header {
        enum class Kind : uint32_t { eager, request_to_send, clear_to_send, data, credit };

        Kind kind;
        int32_t tag;
        uint64_t bytes;
        uint32_t rendezvous;  // its number, in a request-to-send or clear-to-send
        uint32_t credit;      // the sender's `credit_`
    };
    struct Outgoing {
        Header header;
        Task* task;  // whose bytes follow the header, if any do
        size_t sent = 0;
        bool has_credit = false;  // of an eager message
    };
    // An eager message or a request-to-send that no receive has matched yet.
    struct Unexpected {
        Header header;
        Message bytes;
        uint64_t order = 0;
    };
    struct Incoming {
        MutableBytes rest;
        Task* task;  // null while filling `arriving_`
    };

    void post_receive(Task& task);
    void take(Task& receive, Unexpected message);
    [[nodiscard]] MutableBytes accept(const Task& receive, uint64_t bytes) const;
    Task* match(const Header& header);
    void keep(Unexpected message);
    Outgoing request(Task& send);
    void take_credit(Link& link);
    void return_credit(Link& link);
    bool write(Link& link);
    bool read(Link& link);
    void open(const Header& header);

    int peer_;
    OpenReceives& open_;
    Link* link_ = nullptr;  // once anything has arrived
    TaskList pending_;
    std::vector<Task*> completed_;

    Fifo<Outgoing> send_queue_;
    KeyedFifo<uint32_t, Task*> awaiting_clear_;  // by the number of the rendezvous
    Fifo<std::pair<Task*, Ticket>> unsettled_;   // sends that the link may still read
    uint32_t requests_made_ = first_count;
    uint32_t credit_spent_ = first_count;  // on eager messages; these four wrap, and only their differences count
    uint32_t peer_credit_ = first_count;
    uint32_t credit_ = first_count;  // for the peer's eager messages that receives have taken
    uint32_t credit_told_ = credit_;

    KeyedFifo<int32_t, Posted> posted_;  // by tag
    size_t standing_ = 0;                // of those
    Fifo<Incoming> cleared_;
    KeyedFifo<int32_t, Unexpected> unexpected_;  // by tag
    Unexpected arriving_{};
    std::optional<Incoming> incoming_;
};

}  // namespace comm
