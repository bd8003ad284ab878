#pragma once

#include <set>

#include "lib/call/request.hpp"
#include "lib/job/connection_manager.hpp"
#include "lib/trace/flight_recorder.hpp"

namespace comm {

// A communicator's running collective, or its messages with one peer.
struct Wait {
    Probe::Need need;
    Time since;
    std::vector<int> peers;  // it needs every one of them
    std::string activity;
    Attention attention;
};

// What a driver found in a poll at which some wait had long stood still.
struct Standstill {
    std::vector<Wait> waits;
    Time polled;
    Time last_move;
    bool on_gpu = false;  // where a stream may yet let more calls begin
};

// Finds cycles of waits across all the communicators and jobs of the processes, by edge chasing (Chandy, Misra and
// Haas). A probe goes to each peer of a wait. If the peer is in that collective, it goes on to the ranks that hold
// the peer up. If the peer has yet to make the call, it goes on along the waits that the peer's threads are in.
// A probe that comes home goes round twice more, to prove that all the waits stood still at one moment, with no bytes
// on their way. The deadlock is certain if each thread that it met is its program's only one, and blocked for good.
//
// There is one for each communicator, and those of a process share a mutex.
class DeadlockDetector {
public:
    DeadlockDetector(const CommInfo& info, const FlightRecorder& recorder, const ConnectionManager& connections);
    DeadlockDetector(const DeadlockDetector&) = delete;
    ~DeadlockDetector() { withdraw(); }

    // For the driver, without the job's lock.
    void publish(Standstill standstill);
    void withdraw() noexcept;

    // The rest needs the job's lock. `engine_state` is 0 while no call is in flight, and null without an engine.
    void watch(const std::atomic<unsigned>* engine_state) { engine_state_ = engine_state; }
    void on_probe(int peer, Probe probe);
    // Sends probes, and returns when the communicator is to break with the verdict.
    Time tick();
    // Once it is part of a certain deadlock, that is the cause of whatever breaks it.
    [[nodiscard]] std::optional<Error> verdict() const;

private:
    struct Process;
    struct Obstacle {
        DeadlockDetector* owner;
        const Wait* wait;
        bool certain;
    };
    // What keeps this rank from giving a peer what it needs.
    struct Obstacles {
        std::vector<Obstacle> waits = {};
        bool by_thread = false;
        uint64_t state = 0;
        uint64_t motion = 0;
    };
    // A cycle through a wait of this communicator, whose probe is going round.
    struct Verification {
        Probe probe;
        Time expiry;
        Time next_lap;
    };

    [[nodiscard]] uint64_t id_of(const Wait& wait) const;
    [[nodiscard]] const Wait* find(uint64_t id) const;
    [[nodiscard]] const Wait* find(Lane lane, int peer) const;
    [[nodiscard]] bool is_old(const Wait& wait) const;
    [[nodiscard]] Obstacles obstacles_for(int peer, const Probe::Need& need);

    void receive(int peer, Probe probe);
    void extend(const Probe& probe, const Obstacles& obstacles);
    void verify(Probe probe, const Obstacles& obstacles);
    void begin_verification(Probe probe);
    void end_lap(Probe probe);
    void report(Probe probe);
    void share_verdict();
    void begin_searches(Time now);
    void forward(Probe probe);
    void send(const Probe& probe);
    void send_to(int peer, const Wait& wait, Probe probe);

    const CommInfo& info_;
    const FlightRecorder& recorder_;
    const ConnectionManager& connections_;
    const std::atomic<unsigned>* engine_state_ = nullptr;
    Process& process_;

    // Under the process's mutex.
    std::optional<Standstill> standstill_;
    std::vector<Probe> outbox_;  // each at the position of a wait here
    Time next_search_;
    bool searched_far_ = false;
    std::optional<Verification> verification_;
    std::set<uint64_t> warned_;  // of these cycles
    std::optional<Error> verdict_;
    Time break_at_ = Time::max();
};

}  // namespace comm
