#pragma once

#include "lib/join/listener.hpp"

namespace comm::join {

// One grow's dealings with newcomers, on the member that leads it. It chooses some for each attempt, and `place` and
// `send_table` are their part of its allgather. One that leaves or falls silent is dropped, and nothing throws for it.
//
// A failure reaches all ranks alike, so it does not show whose fault it was. If all the chosen are still there, trials
// find out: attempts that are never committed, first with the members alone, then with each half of the suspects.
class Admission {
public:
    // Every wait calls `check` now and then, which throws to end it.
    Admission(Listener& listener, const AgreedSettings& agreed, const Log& log, std::function<void()> check)
        : listener_(listener), agreed_(agreed), log_(log), check_(std::move(check)) {}
    Admission(const Admission&) = delete;
    // Those that are not in an attempt go back to waiting.
    ~Admission();

    // How long a newcomer may take to answer a roll call.
    static constexpr Duration longest_silence = 3s;

    [[nodiscard]] size_t chosen() const { return chosen_.size(); }

    // Waits until `least` newcomers have answered a roll call, and takes more until it has `most`. False at the
    // deadline.
    bool gather(size_t least, size_t most, Time deadline);
    [[nodiscard]] bool has_suspects() const { return !suspects_.empty(); }
    // Chooses the next of them, and says whether their trial is still needed.
    bool choose_suspects();
    void end_trial();  // which has succeeded
    // After an attempt or a trial that has failed. False if the grow cannot succeed.
    bool end_failure(const Error& cause);

    // Gives the chosen their ranks, which follow the members', and fills in their envelopes.
    void place(std::span<PeerInfoEnvelope> all, uint64_t token, Time deadline);
    // The address from which each came.
    [[nodiscard]] std::vector<Address> sources() const;
    void send_table(Bytes table, Time deadline);

private:
    // Says whether all the chosen still answer.
    bool call_roll();
    void refuse(const Error& cause);

    enum class Outcome : uint8_t { pending, done, lost };
    // Calls `step` for each of the chosen whose connection is ready, until it says that that one is done.
    std::vector<Outcome> await_each(Time deadline, bool until_first_loss,
                                    const std::function<bool(size_t index, Connection&)>& step);
    [[nodiscard]] std::optional<Message> answer_from(Connection& connection, Notice::Kind kind) const;

    Listener& listener_;
    AgreedSettings agreed_;
    const Log& log_;
    std::function<void()> check_;
    std::list<Newcomer> chosen_;
    std::list<std::list<Newcomer>> suspects_;
    std::list<Newcomer> cleared_;
    bool in_trial_ = false;
    int unexplained_failures_ = 0;
    uint64_t attempt_ = 0;
    bool placed_ = false;
};

}  // namespace comm::join
