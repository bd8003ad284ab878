// What a newcomer and a member of a job say to each other. The member speaks first, so that the token never goes to
// another program's port. Both hellos and a refusal keep their layout, so that any two versions can name each other.
#pragma once

#include "lib/base/clock.hpp"
#include "lib/base/wire.hpp"
#include "lib/job/peer_table.hpp"
#include "lib/join/job_file.hpp"
#include "lib/net/dialer.hpp"

namespace comm::join {

// How often a newcomer reads the job file again.
constexpr Duration file_interval = 250ms;
// How soon a wait ends after it is cancelled, or its communicator breaks.
constexpr Duration check_interval = 20ms;

Message member_hello(uint64_t network, uint32_t pid);
// It awaits that hello.
Dialer dialer_for(const Contact& contact, const Settings& settings);

// What the ranks of a communicator have agreed on, in a shrink or at the end of a grow.
struct Agreement {
    uint64_t communicator;
    uint64_t survivors;  // a digest of their ranks
};

// The answer to a member's hello.
struct Hello {
    static constexpr size_t longest = kib;

    uint32_t version = wire_version;
    uint64_t token = 0;
    std::string process;  // as in "node07, pid 4411"
    // Given by a rank that does not want to join, but asks whether the member has agreed on other survivors.
    std::optional<Agreement> agreement = {};

    [[nodiscard]] Message encode() const;
    static Hello decode(Bytes message);
};

// Every message after the hellos.
struct Notice {
    enum class Kind : uint8_t {
        refusal,     // to the newcomer, with a status and a text
        dissent,     // to a rank that has asked of its agreement. Otherwise the connection closes.
        registered,  // to the newcomer: it is now one of those who wait
        roll_call,   // to the newcomer, with the AgreedSettings
        present,     // its answer
        placement,   // to the newcomer, with a Placement
        peer_info,   // its answer, with its PeerInfoEnvelope
        table,       // to the newcomer, with those of all ranks
    };
    static constexpr size_t longest = 4 * kib;  // but for a table

    Kind kind;
    uint64_t attempt = 0;  // random, and new at each roll call, so that a late answer is known as such
    Bytes body = {};

    [[nodiscard]] Message encode() const;
    // The body points into the message.
    static Notice decode(Bytes message);
};

struct Placement {
    uint64_t token;  // of the communicator that grows, which the newcomer's file may not have had
    int32_t rank;
    int32_t size;
    int32_t members;  // the ranks from there on are newcomers
    int32_t unused = 0;

    static Placement decode(Bytes body);
};

Message encode_refusal(const Error& cause);
Error decode_refusal(Bytes body);

}  // namespace comm::join
