// What travels on control connections. Decoding checks every length and range but ranks, which need the size.
#pragma once

#include <concepts>
#include <optional>
#include <variant>

#include "lib/base/wire.hpp"
#include "lib/call/signature.hpp"
#include "lib/transport/link.hpp"

namespace comm {

// The first cause of a broken communicator.
struct Failure {
    comm_status_t status;
    std::string text;
};

// One end's progress in making a link, or in replacing its path.
struct LinkSetup {
    enum class Stage : uint8_t {
        broken,     // the old path has failed; the detail is why
        prepared,   // the detail is the transport's address
        connected,  //
        overdue,    // its proof has had all its time
        proven,     //
        suspended,  // nothing more is sent on the old path
        sealed,     // the detail is how many bytes have arrived
        failed,     // the detail is why
    };

    Lane lane;
    uint32_t epoch;     // of the attempt
    uint8_t transport;  // its place among those that the attempt tries
    Stage stage;
    Message detail;
};

// From a transport to its counterpart in another process.
struct TransportMessage {
    uint16_t transport;  // its code
    Message bytes;
};

// "Which call are you in?", from a rank in call `number`.
struct StatusQuery {
    uint64_t number;
    uint64_t to_confirm = 0;  // if not 0: "and have you and the ranks beyond you made this call?"
};

// The rank that a wait leads back to.
struct Suspect {
    uint32_t rank;
    uint32_t waiter;  // who waits for it directly
    bool silent;      // it answers no query; otherwise it is in no call
    Record last;      // the last call that it is known to have entered
};

// The answer to a StatusQuery. A rank also sends one unasked when it leaves.
struct StatusReport {
    Record latest;
    bool finished = false;  // with that call
    bool leaving = false;
    std::string activity;  // the call that it is in, if any
    std::optional<Suspect> suspect;
    std::vector<Record> history;
    uint64_t confirmed = 0;  // the last call that its branch of the ConfirmationTree has no mismatch left to find in
};

struct Survivors {
    std::vector<uint32_t> ranks;  // ascending
    uint64_t completed = 0;       // the last call that all of them completed
};

// A rank's whole state in the agreement on survivors.
struct Vote {
    enum class State : uint8_t { absent, joined, decided, given_up, left };

    State state = State::absent;
    bool wants_reply = false;
    uint64_t completed = 0;
    uint32_t ballot = 0;
    uint32_t accepted_in = 0;  // the ballot in which `proposal` was accepted, if it has ranks
    Survivors proposal;
};

// A rank's progress in a SubsetBarrier.
struct SubsetSignal {
    enum class Stage : uint8_t {
        arrived,
        ready,  // for messages of the new communicator
        passed,
        failed,
    };

    Stage stage = Stage::arrived;
    uint64_t sequence = 0;      // among the barriers that include both the sender and the receiver
    uint64_t subset = 0;        // a digest of its ranks
    uint64_t communicator = 0;  // the new one's id, from the leader
    Failure failure = {COMM_OK, {}};
};

// The answer about a communicator whose tombstone has made room for newer ones.
struct Forgotten {
    bool ordinary;  // for certain: the sender made it, and destroyed it without having joined a shrink
};

// Follows waits from process to process, in search of a cycle, and then goes round it. See DeadlockDetector.
struct Probe {
    enum class Stage : uint8_t {
        notice,  // goes no further than the first peer, which learns that it is waited for
        search,  // takes every path
        mark,    // has each process of the cycle note the time
        check,   // passes only those that have polled in vain since then
        report,  // tells each of them
    };
    // What the sender waits for from the receiver.
    struct Need {
        Lane lane = Lane::collectives;
        uint64_t number = 0;     // of a collective
        bool needs_all = false;  // it cannot finish before every rank has entered it
        bool sending = false;
    };
    // Only the process that added it interprets the numbers.
    struct Hop {
        uint64_t wait = 0;
        uint32_t peer = 0;    // whom that waits for
        uint64_t state = 0;   // of what the previous hop needs here
        uint64_t motion = 0;  // of all else on that communicator
        int64_t marked = 0;
        std::string text = {};
    };

    Stage stage = Stage::notice;
    bool certain = true;     // nothing could end any of its waits
    bool by_thread = false;  // it has met a call that cannot be made, because a thread is in another
    uint64_t origin = 0;     // the process
    uint64_t serial = 0;
    Need need = {};
    uint32_t position = 0;  // among the hops
    std::vector<Hop> hops = {};
};

// Asks every member for its status. See Surveyor.
struct Survey {
    uint32_t origin;  // the member that comm-top has asked
    uint64_t serial;
};

struct SurveyAnswer {
    Survey survey;
    uint32_t member;
    std::string json;
};

// "You keep me waiting." Totals since the job began, with times in nanoseconds. One of no calls only asks for, or
// gives, the time in calls. See StragglerCheck.
struct WaitNotice {
    uint64_t waited;  // for the receiver
    uint64_t calls;   // in which it did
    uint64_t in_calls;
};

using Content = std::variant<Failure, LinkSetup, StatusQuery, StatusReport, Vote, TransportMessage, Forgotten, Probe,
                             SubsetSignal, Survey, SurveyAnswer, WaitNotice>;

// What belongs to no communicator.
template <class T>
concept JobMessage = std::same_as<T, TransportMessage> || std::same_as<T, Survey> || std::same_as<T, SurveyAnswer> ||
                     std::same_as<T, WaitNotice>;

struct ControlMessage {
    static constexpr uint32_t unknown_rank = UINT32_MAX;

    uint64_t communicator;
    uint32_t sender;  // its rank there, if it knows that
    Content content;
    bool init_has_returned = false;  // on any member, as far as the sender knows
};

Message encode(const ControlMessage& message);
ControlMessage decode(Bytes bytes);

}  // namespace comm
