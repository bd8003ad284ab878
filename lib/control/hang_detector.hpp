#pragma once

#include <map>

#include "lib/control/confirmation_tree.hpp"
#include "lib/job/comm_info.hpp"
#include "lib/trace/flight_recorder.hpp"

namespace comm {

// Finds out why a call waits. A stalled rank asks the peers that it waits for which call they are in, and compares call
// histories to find a mismatch. A peer that is stalled too reports its own suspect, and again when that changes, so the
// chain of waits leads to the rank that is late or silent. Everything here needs the job's lock.
class HangDetector {
public:
    HangDetector(const CommInfo& info, const FlightRecorder& recorder)
        : info_(info), recorder_(recorder), tree_(info.rank, info.size()) {}

    // This rank waits in `activity` for `peers`. One that does not reply in `reply_timeout` is silent.
    void begin_stall(std::vector<int> peers, std::string activity, Duration reply_timeout);
    void end_stall();
    // Why the wait for `peers`, who are among those of `begin_stall`, makes no progress:
    // "rank 5 (node07, pid 4411) has not entered it; its last call was broadcast #1841"
    [[nodiscard]] std::string explain_stall(std::vector<int> peers, bool in_collective) const;

    void query(int peer, uint64_t to_confirm = 0);
    void on_disconnect(int peer);
    void on_query(int peer, const StatusQuery& query);
    // Returns the mismatch, if the report shows one.
    std::optional<Error> on_report(int peer, const StatusReport& report);

    [[nodiscard]] StatusReport report(uint64_t around) const;

    // Asks whether all ranks have made this rank's calls too. The question spreads through the ConfirmationTree.
    void ask_for_confirmation();
    // The neighbours there that have yet to say so.
    [[nodiscard]] std::vector<int> unconfirmed() const { return tree_.unconfirmed(recorder_.entered()); }

private:
    struct PeerStatus {
        std::optional<Time> asked;  // when the unanswered query was sent
        std::optional<StatusReport> report;
        bool query_lost = false;  // with its connection
    };

    [[nodiscard]] std::optional<Error> find_mismatch(int peer, const StatusReport& report) const;
    [[nodiscard]] std::optional<Suspect> suspect_behind(int peer) const;
    [[nodiscard]] std::optional<Suspect> suspect_among(std::span<const int> peers) const;
    [[nodiscard]] Record last_known_call(const PeerStatus& status) const;
    void update_suspect();
    void send_report(int peer, uint64_t around);
    [[nodiscard]] uint64_t last_checked_call() const;
    void relay_question(ConfirmationTree::Branch& asker, uint64_t number);
    void send_confirmations();

    const CommInfo& info_;
    const FlightRecorder& recorder_;
    ConfirmationTree tree_;
    std::map<int, PeerStatus> peers_;
    std::map<int, uint64_t> queried_by_;  // the peers that wait for this rank, and the calls that they were in
    std::vector<int> awaited_;
    std::string activity_;
    Duration reply_timeout_ = 500ms;
    std::optional<Suspect> suspect_;
};

}  // namespace comm
