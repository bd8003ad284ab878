#pragma once

#include "lib/call/call.hpp"
#include "lib/trace/trace_file.hpp"

namespace comm {

// One rank's calls on one communicator, and whom they waited for, as events in the Trace Event Format that Perfetto
// reads. A beginning is written without waiting for its end, so a hung job shows where it stands. One thread at a time.
// Running out of memory ends the timeline, and no call.
class Timeline {
public:
    // Whose calls these are.
    struct Subject {
        uint64_t job;
        uint64_t communicator;  // within the job
        std::string_view communicator_name;
        int rank;
        std::span<const int> members;  // each rank's number in the job. It outlives the timeline.
        uint64_t host;
        std::string_view host_name;
        std::string description;
    };

    Timeline(const std::string& path, const Log& log, const Subject& subject);

    // Only reads the clock, so that a short call is not timed with the writing of its own event.
    void begin_collective(uint64_t number, const Signature& signature, const char* algorithm);
    void end_collective();
    void begin_message(const Task& task);

    // After each attempt to advance the calls, one of these two; the first before the `completed` are released.
    void moved(std::span<Task* const> completed);
    void stood_still(std::span<const Blocker> blockers);
    // Ends whatever is open, with the tasks that the failure abandons, and writes all of it at once.
    void failed(const Error& cause, std::span<Task* const> abandoned);

private:
    using Instant = Stopwatch::time_point;

    struct Beginning {
        Instant time;
        uint64_t number;
        Signature signature;
        const char* algorithm;
    };

    void write_beginning();
    void show_wait(Instant now);
    void end_wait(Instant now);
    void write(char phase, Instant time, std::string_view members = {});

    TraceFile file_;
    uint64_t track_;
    std::span<const int> members_;
    Duration to_wall_clock_;

    std::optional<Beginning> unwritten_;
    bool in_collective_ = false;
    std::optional<Instant> waiting_since_;
    std::vector<Blocker> blockers_;
    bool wait_shown_ = false;
    bool failure_shown_ = false;
};

}  // namespace comm
