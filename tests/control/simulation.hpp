// Runs the shrink agreement among several ranks on a simulated network and clock. A scenario fixes the whole run.
#pragma once

#include <optional>
#include <random>
#include <vector>

#include "lib/control/shrink_agreement.hpp"

namespace comm::simulation {

// Unlike the standard distributions, this gives the same numbers with every standard library.
class Random {
public:
    explicit Random(uint64_t seed) : engine_(seed) {}

    int below(int limit) { return static_cast<int>(engine_() % static_cast<uint64_t>(limit)); }
    bool percent(int chance) { return below(100) < chance; }
    Duration up_to(Duration limit) { return limit * below(1001) / 1000; }

private:
    std::mt19937_64 engine_;
};

struct Event {
    enum class Kind : uint8_t {
        join,       // calls comm_shrink
        abort,      // calls comm_abort
        destroy,    // as soon as it is not in comm_shrink; from then on its tombstone answers
        exit,       // its connections close, its last votes may be lost, and its host refuses new connections
        freeze,     // it is silent for good, as when its host loses power
        reset,      // its next vote is lost with its connection, which both ends notice
        partition,  // votes between `side` and the other ranks are held up for `length`
    };

    Kind kind;
    int rank = 0;
    Duration at{};
    // If not 0, it happens instead just before the job sends that many votes with a proposal. A random time would
    // seldom fall between a proposal and its decision, and never in the middle of a broadcast.
    int at_proposal_vote = 0;
    uint64_t side = 0;     // a bit for each rank
    uint64_t bridges = 0;  // ranks that still reach both sides
    Duration length{};
};

struct Network {
    Duration longest_delay = std::chrono::milliseconds(1);
    int reset_percent = 0;
    // TCP does none of these three on one connection. A vote can overtake another only across a reconnection.
    int silent_loss_percent = 0;
    int duplicate_percent = 0;
    bool reorders = false;
};

struct Scenario {
    uint64_t seed = 0;  // of the network's choices, and of how many calls each rank has completed
    int size = 0;
    Duration timeout = std::chrono::seconds(1);
    Network network{};
    std::vector<Event> events{};
};

// What became of one rank. Times count from the start of the run.
struct Result {
    uint64_t completed = 0;
    std::optional<Duration> joined;
    std::optional<Duration> ended;     // when its comm_shrink returned
    std::vector<Survivors> decisions;  // every different one that it has held
    bool goes_on = false;              // its comm_shrink succeeded
    bool exited = false;
    bool frozen = false;

    [[nodiscard]] bool alive() const { return !exited && !frozen; }
};

inline bool same(const Survivors& a, const Survivors& b) { return a.ranks == b.ranks && a.completed == b.completed; }

// Runs until nothing more happens, or for a simulated minute.
std::vector<Result> run(const Scenario& scenario);

}  // namespace comm::simulation
