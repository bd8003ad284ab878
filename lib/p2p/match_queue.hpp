#pragma once

#include <optional>
#include <vector>

#include "lib/call/call.hpp"
#include "lib/transport/transport.hpp"

namespace comm {

// Thrown when a receive meets a send of another size.
struct SizeMismatch {
    const Call* receive;
    uint64_t bytes_sent;
};

// The sends and receives between this rank and one peer, matched in order per tag.
//
// A small message goes at once, and is kept by the receiver if it comes early; a window bounds how much of that there
// can be. Any other is offered, and its bytes follow once the receiver has cleared it, straight to their place.
class MatchQueue {
public:
    void post(Call& call);
    // Does what can be done now, appends the calls that it completes, and says whether anything moved.
    bool advance(Link& link, std::vector<Call*>& completed);

    [[nodiscard]] bool busy() const { return !pending_.empty(); }
    // The unfinished calls, oldest first.
    [[nodiscard]] std::span<Call* const> pending() const { return pending_; }
    [[nodiscard]] Interest interest() const {
        return {.arrival = true, .departure = !outbox_.empty() || !lent_.empty()};
    }

private:
    // The counters wrap within the first few messages, so that every test crosses that point.
    static constexpr uint32_t first_count = UINT32_MAX - 2;

    struct Header {
        enum class Kind : uint32_t { whole, offer, clear, data, credit };

        Kind kind;
        int32_t tag;
        uint64_t bytes;
        uint32_t offer;   // its number, in an offer or a clear
        uint32_t credit;  // the sender's `credit_`
    };
    struct Outgoing {
        Header header;
        Call* call;  // whose bytes follow the header, if any do
        size_t sent = 0;
        bool paid = false;  // of a whole message
    };
    struct Offer {
        uint32_t number;
        Call* call;
    };
    // A whole message or an offer that no receive has taken yet.
    struct Early {
        Header header;
        Message bytes;
    };
    struct Incoming {
        MutableBytes rest;
        Call* call;  // null while filling `arriving_early_`
    };

    void post_send(Call& call);
    void post_receive(Call& call);
    void take(Call& receive, Early message);
    Call* match(const Header& header);
    Outgoing offer(Call& send);
    void pay(Link& link);
    void return_credit(Link& link);
    bool write(Link& link);
    bool read(Link& link);
    void open(const Header& header);

    Link* link_ = nullptr;  // once anything has arrived
    std::vector<Call*> pending_;
    std::vector<Call*> completed_;

    std::vector<Outgoing> outbox_;
    std::vector<Offer> offers_;
    std::vector<Call*> lent_;
    uint32_t offers_made_ = first_count;
    uint32_t spent_ = first_count;  // on whole messages; these four wrap, and only their differences count
    uint32_t peer_credit_ = first_count;
    uint32_t credit_ = first_count;  // for the peer's whole messages that receives have taken
    uint32_t credit_told_ = credit_;

    std::vector<Call*> unmatched_;
    std::vector<Call*> cleared_;
    std::vector<Early> early_;
    Early arriving_early_{};
    std::optional<Incoming> incoming_;
};

}  // namespace comm
