// What is said at a meeting. The host speaks first, so that no byte ever goes to another program's port.
// This layout outlives wire versions, which is how ranks of different versions come to name each other.
#pragma once

#include <cstdint>
#include <string>

#include "lib/base/clock.hpp"
#include "lib/base/wire.hpp"

namespace comm::meeting {

constexpr size_t longest_card = 16 * kib;
constexpr size_t longest_text = 2 * kib;
constexpr size_t longest_greeting = longest_card + longest_text;

// Host to guest, on accepting a connection. It shows half of the job's identity; a guest must know all of it.
struct Welcome {
    uint32_t job_tag;
};

constexpr uint32_t tag_of(uint64_t job) { return static_cast<uint32_t>(job); }

// Guest to host, once welcomed to its own job.
struct Greeting {
    uint64_t job = 0;
    uint64_t visit = 0;  // random, and the same each time that one init call comes back
    uint32_t version = wire_version;
    int rank = 0;
    int size = 0;
    Duration timeout{};
    std::string process;  // as in "node07, pid 4411"
    Message card;
};

// Host to guest, any number of `wait` and then one of the others.
struct Reply {
    enum class Kind : uint8_t {
        wait,       // `text` says for whom
        come_back,  // the same, from a host that has no descriptor to spare for this guest
        failure,
        cards
    };
    Kind kind = Kind::wait;
    comm_status_t status = COMM_OK;
    std::string text = {};
    Bytes cards = {};  // in rank order
};

// How long a guest stays away between visits, such that the host sees a few thousand a second at most.
constexpr Duration pause_between_visits(int size) {
    return std::chrono::milliseconds(100) + size * std::chrono::microseconds(250);
}

// This process, for `Greeting::process`.
std::string this_process();

Message encode(const Welcome& welcome);
Message encode(const Greeting& greeting);
Message encode(const Reply& reply);

// These take any bytes, and throw for those that are not such a message.
Welcome decode_welcome(Bytes message);
Greeting decode_greeting(Bytes message);
Reply decode_reply(Bytes message);

}  // namespace comm::meeting
