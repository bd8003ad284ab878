#include "lib/join/admission.hpp"

#include "lib/base/system.hpp"
#include "lib/net/socket.hpp"

namespace comm::join {

namespace {

// A shortage may pass, but two newcomers that cannot reach each other pass every trial of their own.
constexpr int most_unexplained_failures = 3;

}  // namespace

Admission::~Admission() {
    for (std::list<Newcomer>& group : suspects_) cleared_.splice(cleared_.end(), group);
    if (!placed_) cleared_.splice(cleared_.end(), chosen_);
    listener_.give_back(std::move(cleared_));
}

bool Admission::gather(size_t least, size_t most, Time deadline) {
    in_trial_ = false;
    chosen_.splice(chosen_.begin(), cleared_);
    do {
        check_();
        const size_t lacking = least - std::min(least, chosen());
        chosen_.splice(chosen_.end(), listener_.take(lacking, most - std::min(most, chosen()),
                                                     std::min(deadline, Clock::now() + check_interval)));
        if (chosen() >= least) call_roll();
    } while (chosen() < least && Clock::now() < deadline);
    return chosen() >= least;
}

bool Admission::choose_suspects() {
    in_trial_ = true;
    chosen_ = std::move(suspects_.front());
    suspects_.pop_front();
    return call_roll() || !chosen_.empty();
}

void Admission::end_trial() {
    placed_ = false;
    cleared_.splice(cleared_.end(), chosen_);
}

bool Admission::end_failure(const Error& cause) {
    if (in_trial_ && chosen_.empty()) return false;
    if (!call_roll()) {
        if (in_trial_ && !chosen_.empty()) suspects_.emplace_front().swap(chosen_);
        return true;
    }
    if (in_trial_ && chosen() == 1) {
        unexplained_failures_ = 0;
        refuse(cause);
        return true;
    }
    if (!in_trial_ && ++unexplained_failures_ == most_unexplained_failures) {
        refuse(cause);
        return false;
    }
    if (const size_t half = chosen() / 2; half > 0) {
        std::list<Newcomer>& second = suspects_.emplace_front();
        second.splice(second.end(), chosen_, std::prev(chosen_.end(), static_cast<ptrdiff_t>(half)), chosen_.end());
    }
    if (!chosen_.empty()) suspects_.emplace_front().swap(chosen_);
    if (!in_trial_) suspects_.emplace_front();
    return true;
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

void Admission::place(std::span<PeerInfoEnvelope> all, uint64_t token, Time deadline) {
    placed_ = true;
    const std::span<PeerInfoEnvelope> theirs = all.last(chosen());
    const auto members = static_cast<int32_t>(all.size() - chosen());
    Placement place{token, members, static_cast<int32_t>(all.size()), members};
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
    const Message refusal = encode_refusal(Error(cause.status(), "the set-up fails with it: {}", cause.what()));
    for (Newcomer& newcomer : chosen_) {
        log_(LogLevel::warn, "refused a newcomer ({}), since the set-up fails with it: {}", newcomer.process,
             cause.what());
        newcomer.connection.send_last(refusal);
    }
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
