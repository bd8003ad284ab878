#pragma once

#include <map>

#include "lib/job/comm_info.hpp"
#include "lib/trace/flight_recorder.hpp"

namespace comm {

// Finds out why a call waits. A stalled rank asks the peers that it waits for which call they are in. Their histories
// show a mismatch. Their own suspects lead past innocent neighbours to the rank that is late or silent, and are passed
// on as soon as they change. Everything here needs the job's lock.
class HangDetector {
public:
    HangDetector(const CommInfo& info, const FlightRecorder& recorder) : info_(info), recorder_(recorder) {}

    // This rank waits in `activity` for `peers`. One that leaves a question open for `patience` counts as silent.
    void stall(std::vector<int> peers, std::string activity, Duration patience);
    void resume();
    // Why the wait for `peers`, who are among those of `stall`, stands still:
    // "rank 5 (node07, pid 4411) has not entered it; its last call was broadcast #1841"
    [[nodiscard]] std::string blame(std::vector<int> peers, bool in_collective) const;

    void ask(int peer);
    void answer(int peer, const StatusQuery& question);
    // Returns the mismatch, if the report shows one.
    std::optional<Error> hear(int peer, const StatusReport& report);

    [[nodiscard]] StatusReport report(uint64_t around) const;
    // Whether the peer's report shows that it has no mismatch left to find up to call `number`.
    [[nodiscard]] bool has_confirmed(int peer, uint64_t number) const;

private:
    struct Witness {
        std::optional<Time> asked;  // of the open question
        std::optional<StatusReport> report;
    };

    [[nodiscard]] std::optional<Error> compare(int peer, const StatusReport& report) const;
    [[nodiscard]] std::optional<Suspect> suspect_behind(int peer) const;
    [[nodiscard]] std::optional<Suspect> suspect_among(std::span<const int> peers) const;
    [[nodiscard]] Record last_known_call(const Witness& witness) const;
    void reconsider();

    const CommInfo& info_;
    const FlightRecorder& recorder_;
    std::map<int, Witness> witnesses_;
    std::map<int, uint64_t> askers_;  // and the calls that they were in
    std::vector<int> awaited_;
    std::string activity_;
    Duration patience_{};
    std::optional<Suspect> suspect_;
};

}  // namespace comm
