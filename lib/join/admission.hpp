#pragma once

#include "lib/join/listener.hpp"
#include "lib/join/messages.hpp"

namespace comm::join {

// One grow's dealings with newcomers, on the member that leads it. Each attempt is `gather`, `place` and `send_table`.
// A newcomer that leaves or falls silent is dropped, and none of these throws for it.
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

    // Waits until `least` newcomers, and no more than `most`, have answered a roll call. False at the deadline.
    bool gather(size_t least, size_t most, Time deadline);
    // Says whether all the chosen still answer.
    bool call_roll();
    // Gives the chosen their ranks, which follow the members', and fills in their envelopes.
    void place(std::span<PeerInfoEnvelope> all, uint32_t generation, Time deadline);
    // The address from which each came.
    [[nodiscard]] std::vector<Address> sources() const;
    void send_table(Bytes table, Time deadline);
    void refuse(const Error& cause);

private:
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
    uint64_t attempt_ = 0;
    bool placed_ = false;
};

}  // namespace comm::join
