#pragma once

#include "lib/collective/collective_queue.hpp"
#include "lib/p2p/p2p_engine.hpp"
#include "lib/trace/trace_file.hpp"

namespace comm {

// One rank's calls on one communicator, and whom they waited for, as events in the Trace Event Format that Perfetto
// reads. A beginning is written without waiting for its end, so a hung job shows where it stands. The driver's.
class Timeline {
public:
    Timeline(const std::string& path, const CommInfo& info, const FlightRecorder& recorder,
             const CollectiveQueue& sequencer, P2pEngine& p2p);

    void posted(const Call& call);
    // After each attempt to advance the calls, before the `completed` ones are released.
    void advanced(bool moved, std::span<Call* const> completed);
    // Ends whatever is open, with the calls that the failure abandons, and writes all of it at once.
    void failed(const Error& cause, std::span<Call* const> abandoned);

private:
    void follow_sequencer(Time now);
    void end_messages(Time now, std::span<Call* const> calls);
    void begin_wait(Time now);
    void show_wait(Time now);
    void end_wait(Time now);
    void write(char phase, Time time, std::string_view members = {});

    const FlightRecorder& recorder_;
    const CollectiveQueue& collectives_;
    P2pEngine& p2p_;
    TraceFile file_;
    uint64_t track_;
    Duration to_wall_clock_;

    uint64_t next_;  // the first collective that is yet to be shown
    bool in_collective_ = false;
    std::optional<Time> waiting_since_;
    std::vector<Blocker> blockers_;
    bool wait_shown_ = false;
    bool failure_shown_ = false;
};

}  // namespace comm
