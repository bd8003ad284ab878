#include "lib/join/admission.hpp"

#include "lib/base/system.hpp"
#include "lib/net/socket.hpp"

namespace comm::join {

Admission::~Admission() {
    if (!placed_) listener_.give_back(std::move(chosen_));
}

bool Admission::gather(size_t least, size_t most, Time deadline) {
    do {
        check_();
        const size_t lacking = least - std::min(least, chosen());
        chosen_.splice(chosen_.end(),
                       listener_.take(lacking, most - chosen(), std::min(deadline, Clock::now() + check_interval)));
        if (chosen() >= least) call_roll();
    } while (chosen() < least && Clock::now() < deadline);
    return chosen() >= least;
}

bool Admission::call_roll() {
    attempt_ = random_number();
    const auto question = Connection::share(Notice{Notice::Kind::roll_call, attempt_, bytes_of(agreed_)}.encode());
    for (Newcomer& newcomer : chosen_) newcomer.connection.send(question);
    const std::vector<Outcome> outcomes =
        await_each(Clock::now() + longest_silence, false, [this](size_t /*index*/, Connection& connection) {
            return answer_from(connection, Notice::Kind::present).has_value();
        });
    placed_ = false;
    auto outcome = outcomes.begin();
    return 0 == chosen_.remove_if([&](const Newcomer& newcomer) {
        const Outcome its = *outcome++;
        if (its == Outcome::lost) log_(LogLevel::info, "a newcomer ({}) has left", newcomer.process);
        if (its == Outcome::pending)
            log_(LogLevel::warn, "a newcomer ({}) does not answer, so the grow goes on without it", newcomer.process);
        return its != Outcome::done;
    });
}

void Admission::place(std::span<PeerInfoEnvelope> all, uint32_t generation, Time deadline) {
    placed_ = true;
    const std::span<PeerInfoEnvelope> theirs = all.last(chosen());
    const auto members = static_cast<int32_t>(all.size() - chosen());
    Placement place{members, static_cast<int32_t>(all.size()), members, generation};
    for (Newcomer& newcomer : chosen_) {
        newcomer.connection.send(Notice{Notice::Kind::placement, attempt_, bytes_of(place)}.encode());
        ++place.rank;
    }
    const std::vector<Outcome> outcomes = await_each(deadline, true, [&](size_t index, Connection& connection) {
        const std::optional<Message> answer = answer_from(connection, Notice::Kind::peer_info);
        if (answer) theirs[index] = Reader(Notice::decode(*answer).body).get<PeerInfoEnvelope>();
        return answer.has_value();
    });
    const bool any_lost = std::ranges::count(outcomes, Outcome::lost) > 0;
    for (size_t index = 0; const Newcomer& newcomer : chosen_) {
        if (outcomes[index] == (any_lost ? Outcome::lost : Outcome::pending)) {
            const Error cause(any_lost ? COMM_ERR_PEER_LOST : COMM_ERR_TIMEOUT, "({}) {} while it joined",
                              newcomer.process, any_lost ? "died or left" : "fell silent");
            std::ranges::fill(theirs.subspan(index), PeerInfoEnvelope::of(cause));
            break;
        }
        ++index;
    }
}

std::vector<Address> Admission::sources() const {
    std::vector<Address> sources;
    sources.reserve(chosen());
    for (const Newcomer& newcomer : chosen_)
        sources.push_back(peer_of(newcomer.connection.socket()).value_or(Address::loopback_v4()));
    return sources;
}

void Admission::send_table(Bytes table, Time deadline) {
    const auto message = Connection::share(Notice{Notice::Kind::table, attempt_, table}.encode());
    for (Newcomer& newcomer : chosen_) newcomer.connection.send(message);
    await_each(deadline, false, [](size_t /*index*/, Connection& connection) {
        connection.receive(Notice::longest);
        return connection.flushed();
    });
}

void Admission::refuse(const Error& cause) {
    const Message refusal = encode_refusal(cause);
    for (Newcomer& newcomer : chosen_) newcomer.connection.send_last(refusal);
    chosen_.clear();
}

std::vector<Admission::Outcome> Admission::await_each(Time deadline, bool until_first_loss,
                                                      const std::function<bool(size_t, Connection&)>& step) {
    std::vector<Outcome> outcomes(chosen(), Outcome::pending);
    const auto any = [&](Outcome outcome) { return std::ranges::count(outcomes, outcome) > 0; };
    Poller last;
    for (bool first = true;; first = false) {
        Poller next;
        for (size_t index = 0; Newcomer& newcomer : chosen_) {
            Outcome& outcome = outcomes[index];
            try {
                const bool due = outcome == Outcome::pending && (first || newcomer.connection.ready(last));
                if (due && step(index, newcomer.connection)) outcome = Outcome::done;
            } catch (const Error&) {
                outcome = Outcome::lost;
            }
            if (outcome == Outcome::pending) newcomer.connection.watch(next);
            ++index;
        }
        if (!any(Outcome::pending) || (until_first_loss && any(Outcome::lost)) || Clock::now() >= deadline)
            return outcomes;
        check_();
        next.wake_by(std::min(deadline, Clock::now() + check_interval));
        next.wait();
        last = std::move(next);
    }
}

std::optional<Message> Admission::answer_from(Connection& connection, Notice::Kind kind) const {
    std::optional<Message> message = connection.receive(Notice::longest);
    if (!message) return {};
    const Notice notice = Notice::decode(*message);
    return notice.kind == kind && notice.attempt == attempt_ ? std::move(message) : std::nullopt;
}

}  // namespace comm::join
