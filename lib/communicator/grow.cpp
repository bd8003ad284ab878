#include "lib/communicator/grow.hpp"

#include <numeric>

#include "lib/base/parse.hpp"

namespace comm {
namespace {

constexpr Duration decision_interval = 1s;

// Of an attempt's set-up, so that a newcomer that freezes in it does not stop the job for the whole timeout.
Duration set_up_timeout(const Settings& settings) { return std::clamp<Duration>(settings.timeout / 20, 10s, 60s); }

// Of a barrier or a copy's set-up. A timeout that is short, so as not to wait for newcomers, must not fail them.
Duration barrier_timeout(const Settings& settings) { return std::max(settings.timeout, set_up_timeout(settings)); }

std::vector<int> ranks_up_to(int size) {
    std::vector<int> ranks(static_cast<size_t>(size));
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
}

// The others wait for the leader, which may itself wait for a newcomer.
Settings private_settings(Settings of_parent, Duration timeout) {
    of_parent.timeout = timeout + decision_interval + join::Admission::longest_silence + 1s;
    of_parent.device = COMM_HOST;
    of_parent.trace.clear();
    of_parent.name.clear();
    return of_parent;
}

}  // namespace

Grow::Grow(Communicator& parent, int newcomers, const Settings& settings)
    : parent_(parent),
      wanted_(static_cast<size_t>(newcomers)),
      settings_(settings),
      members_id_(mix(parent.info().id, mix(hash("grow"), ++parent.grows_))) {}

std::unique_ptr<Communicator> Grow::run() {
    const CallbackQueue::Waiting waiting;
    enter();
    bool committed = false;
    try {
        // Not an abort of its own, which would leave this rank in doubt of what the others commit.
        const std::stop_callback on_abort(parent_.aborts_.get_token(),
                                          [this] { members_->control_.fail(parent_.control_.cause()); });
        committed = make_attempts();
        if (!committed) members_->close();
    } catch (...) {
        members_->fail(current_error(), "in a grow");
        drop_grown();
        parent_.control_.fail(members_->control_.cause());
        throw parent_.engine_.failure();
    }
    if (!committed) throw parent_.info().error(failure_->status(), failure_->what());
    members_.reset();
    try {
        // The file is current before any rank returns, and the barrier tells the newcomers that they are in.
        const std::stop_callback on_abort(parent_.aborts_.get_token(), [this] { grown_->break_off(); });
        parent_.membership_.keeps_file &= grown_->size() == parent_.size();
        grown_->membership_.keeps_file = true;
        grown_->membership_.update_file(grown_->info());
        grown_->engine_.set_timeout(barrier_timeout(settings_));
        grown_->synchronize();
    } catch (...) {
        grown_->fail(current_error(), "in a grow");  // the others have it too, and can shrink it
    }
    grown_->engine_.set_timeout(settings_.timeout);
    return std::move(grown_);
}

// The parent's one collective. Arguments that differ fail all ranks alike, and leave it usable.
void Grow::enter() {
    struct Arguments {
        int32_t newcomers;
        AgreedSettings agreed;
    };
    const CommInfo& info = parent_.info();
    const Arguments mine{static_cast<int32_t>(wanted_), AgreedSettings::of(settings_)};
    std::vector<Arguments> all(static_cast<size_t>(info.size()));
    const auto differs = [&](const Arguments& one) {
        return one.newcomers != all.front().newcomers || one.agreed != all.front().agreed;
    };
    try {
        parent_.expect_part(members_id_);
        parent_.allgather(CallKind::grow, bytes_of(mine), std::as_writable_bytes(std::span(all)));
        if (std::ranges::none_of(all, differs)) {
            members_ = parent_.make_part(members_id_, ranks_up_to(info.size()), "comm_grow",
                                         private_settings(parent_.settings_, settings_.timeout));
            return;
        }
    } catch (...) {
        parent_.fail(current_error(), "in a grow");
        const Error error = parent_.engine_.failure();
        parent_.give_up_part(members_id_, error.status(), error);
        throw Error(error);
    }
    const auto other = std::ranges::find_if(all, differs);
    const std::string first_name = info.describe(0);
    const std::string other_name = info.describe(static_cast<int>(other - all.begin()));
    const Error error = info.error(
        COMM_ERR_MISMATCH, other->agreed != all.front().agreed
                               ? all.front().agreed.difference(first_name, other->agreed, other_name)
                               : fmt::format("grow differs: {} asks for {} newcomers, and {} for {}", first_name,
                                             all.front().newcomers, other_name, other->newcomers));
    parent_.give_up_part(members_id_, error.status(), error);
    throw Error(error);
}

void Grow::check_parent() const {
    if (parent_.control_.broken()) members_->control_.fail(parent_.control_.cause());
    if (members_->control_.broken()) throw members_->control_.cause();
}

// False if the leader has given up, with the parent unharmed. Throws if a member has failed.
bool Grow::make_attempts() {
    if (const std::vector<int> contacts = join::contact_ranks(parent_.info()); !contacts.empty())
        leader_ = contacts.front();
    if (leads() && parent_.membership_.listener) {
        admission_.emplace(*parent_.membership_.listener, AgreedSettings::of(settings_), parent_.info().log,
                           [this] { check_parent(); });
    }
    while (true) {
        check_parent();
        const Decision decision = allgather(leads() ? decide() : Decision{})[static_cast<size_t>(leader_)];
        members_->engine_.set_timeout(members_->settings_.timeout);
        if (decision.kind == Decision::Kind::wait) continue;
        if (decision.kind == Decision::Kind::give_up) break;
        if (attempt(decision)) return true;
        if (admission_ && !failure_) admission_->end_trial();
    }
    share_failure(leader_);
    return false;
}

Grow::Decision Grow::decide() {
    if (const std::optional<Error> failure = std::exchange(failure_, {})) {
        if (!admission_ || !admission_->end_failure(*failure))
            return give_up(Error(failure->status(), "grow failed: {}", failure->what()));
        last_cause_ = failure->what();
        return {Decision::Kind::wait};
    }
    if (!admission_) return {Decision::Kind::attempt};
    if (!admission_->has_suspects()) return await_newcomers();
    const bool needed = admission_->choose_suspects();
    return {needed ? Decision::Kind::trial : Decision::Kind::wait, static_cast<int32_t>(admission_->chosen())};
}

// Newcomers that keep coming and failing must not keep it going: a grow of 0 takes them only once, and another looks
// only once more after its deadline.
Grow::Decision Grow::await_newcomers() {
    if (wanted_ > join::Listener::most_waiting()) {
        return give_up(Error(COMM_ERR_SYSTEM,
                             "grow failed: {} has descriptors for {} newcomers, not {} (raise its hard limit with "
                             "ulimit -Hn, or grow in steps)",
                             parent_.info().describe(leader_), join::Listener::most_waiting(), wanted_));
    }
    join::Membership& membership = parent_.membership_;
    const bool kept = std::exchange(membership.keeps_file, true);  // the file may name a part, or another init
    membership.update_file(parent_.info());
    membership.keeps_file = kept;

    const size_t most = wanted_ > 0     ? wanted_
                        : attempts_ > 0 ? 0
                                        : static_cast<size_t>(COMM_MAX_RANKS - parent_.size());
    const bool too_late = wanted_ > 0 && std::exchange(overdue_, Clock::now() >= deadline());
    if (!too_late && admission_->gather(wanted_, most, std::min(deadline(), Clock::now() + decision_interval)))
        return {Decision::Kind::attempt, static_cast<int32_t>(admission_->chosen())};
    if (Clock::now() >= deadline())
        return give_up(
            Error(COMM_ERR_TIMEOUT, "grow timed out after {:g} s: {}", to_seconds(settings_.timeout), absence()));
    if (Clock::now() - started_ >= settings_.warn_after && !std::exchange(warned_, true))
        parent_.info().log(LogLevel::warn, "grow has waited for {:g} s: {}", to_seconds(settings_.warn_after),
                           absence());
    return {Decision::Kind::wait};
}

Grow::Decision Grow::give_up(const Error& cause) {
    failure_ = cause;
    return {Decision::Kind::give_up};
}

std::string Grow::absence() const {
    join::Listener& listener = *parent_.membership_.listener;
    return fmt::format("{} of {} newcomers wait in comm_join with COMM_JOB_FILE={}{}{}",
                       std::min(wanted_, admission_->chosen() + listener.waiting()), wanted_,
                       printable(listener.path()),
                       last_cause_.empty() ? "" : "; the last attempt failed: ", last_cause_);
}

// Says whether the members have committed it. If not, it has failed or was a trial.
bool Grow::attempt(Decision decision) {
    const bool is_trial = decision.kind == Decision::Kind::trial;
    ++attempts_;
    // The leader may wait for newcomers twice in the allgather, and all may wait once more after it.
    members_->engine_.set_timeout(std::max(members_->settings_.timeout, 4 * set_up_timeout(settings_)));
    in_step_ = false;
    try {
        set_up(decision);
    } catch (...) {
        if (!in_step_) throw;
        failure_ = current_error();
        drop_grown();
    }
    std::vector<comm_status_t> outcomes;
    try {
        // Other members may still be in the set-up.
        const std::stop_callback on_abort(parent_.aborts_.get_token(), [this] {
            if (grown_) grown_->break_off();
        });
        outcomes = allgather(grown_ ? COMM_OK : failure_->status());
    } catch (const Error&) {
        // Others may have heard that all succeeded, and then they count on this rank's vote.
        if (grown_ && !is_trial && commit()) return true;
        throw;
    }
    // A rank that fails by itself drops its communicator, and so is merely lost to the others.
    const auto worst = std::ranges::max_element(outcomes, {}, [](comm_status_t status) {
        return status == COMM_OK ? 0 : status == COMM_ERR_PEER_LOST || status == COMM_ERR_ABORTED ? 1 : 2;
    });
    if (*worst == COMM_OK && !is_trial) {
        if (commit()) return true;
        throw members_->control_.cause();
    }
    drop_grown();
    if (*worst != COMM_OK) share_failure(static_cast<int>(worst - outcomes.begin()));
    return false;
}

void Grow::set_up(Decision decision) {
    if (decision.newcomers == 0 && decision.kind != Decision::Kind::trial) return make_copy();
    grown_ = Communicator::init(
        parent_.rank(), parent_.size() + decision.newcomers,
        [this](Bytes mine, MutableBytes all, Duration /*timeout*/) { exchange(mine, all); }, settings_,
        parent_.aborts_.get_token(),
        Communicator::Lineage{parent_.size(), parent_.membership_, parent_.info().name, set_up_timeout(settings_)});
    if (grown_->control_.broken()) throw grown_->control_.cause();
}

// Without newcomers the job stays, so a program can afford to look for some now and then.
void Grow::make_copy() {
    const uint64_t id = mix(members_id_, attempts_);
    try {
        parent_.expect_part(id);
        in_step_ = true;
        members_->synchronize();
        grown_ = parent_.make_part(id, ranks_up_to(parent_.size()), parent_.info().name, settings_);
    } catch (...) {
        parent_.give_up_part(id, COMM_ERR_PEER_LOST, current_error());
        throw;
    }
    const std::stop_callback on_abort(parent_.aborts_.get_token(), [this] { grown_->break_off(); });
    grown_->engine_.set_timeout(barrier_timeout(settings_));
    grown_->set_up_alone();
}

void Grow::exchange(Bytes mine, MutableBytes all) try {
    in_step_ = true;
    std::vector<PeerInfoEnvelope> table(all.size() / mine.size(), load<PeerInfoEnvelope>(mine));
    const MutableBytes bytes = std::as_writable_bytes(std::span(table));
    if (leads()) admission_->place(table, parent_.membership_.token, Clock::now() + set_up_timeout(settings_));
    const size_t of_members = static_cast<size_t>(parent_.size()) * mine.size();
    members_->allgather(CallKind::grow, mine, bytes.first(of_members));
    if (leads()) {
        // A member's last address may be one that only its init's bootstrap saw.
        std::vector<Address> met_on;
        for (int rank = 0; rank < parent_.size(); ++rank) {
            const std::vector<Address> known = parent_.info().process_of(rank).addresses.unpacked();
            met_on.push_back(known.empty() ? Address::loopback_v4() : known.back());
        }
        std::ranges::copy(admission_->sources(), std::back_inserter(met_on));
        add_meeting_addresses(bytes, met_on, settings_.socket_ifname);
    }
    broadcast(bytes, leader_);
    if (leads()) admission_->send_table(bytes, Clock::now() + set_up_timeout(settings_));
    copy_bytes(all, bytes);
} catch (...) {
    members_->fail(current_error(), "in a grow");  // since this rank may be out of step
    throw;
}

// A collective can succeed on some ranks alone, which would leave two jobs: one grown and one not. So it takes an
// agreement, as a shrink does. Only a rank that has the communicator votes, and every member must.
bool Grow::commit() {
    parent_.may_be_outgrown_ = true;  // for good, if this rank votes and never learns the outcome
    const std::vector<uint32_t> voters = members_->control_.agree_on_survivors(members_->settings_.timeout).ranks;
    // Not for a copy, which closes no port, and is made so often that the listener would forget the shrinks.
    if (grown_->size() > parent_.size()) parent_.membership_.confirm_survivors(members_->info(), voters);
    parent_.may_be_outgrown_ = false;
    if (std::ssize(voters) == parent_.size()) return true;
    uint32_t missing = 0;
    while (missing < voters.size() && voters[missing] == missing) ++missing;
    members_->control_.fail(Error(COMM_ERR_PEER_LOST, "{} is lost: it died or fell silent in a grow",
                                  parent_.info().describe(static_cast<int>(missing))));
    return false;
}

// The abort sends the newcomers back to waiting.
void Grow::drop_grown() {
    if (grown_) grown_->break_off();
    grown_.reset();
}

template <class Value>
std::vector<Value> Grow::allgather(const Value& mine) {
    std::vector<Value> all(static_cast<size_t>(parent_.size()));
    members_->allgather(CallKind::grow, bytes_of(mine), std::as_writable_bytes(std::span(all)));
    return all;
}

void Grow::broadcast(MutableBytes bytes, int root) {
    Call call(CallKind::broadcast, members_->engine_.host());
    call.signature.count = bytes.size();
    call.signature.root = root;
    if (parent_.rank() == root) call.input = bytes;
    call.output = bytes;
    members_->engine_.run(call);
}

void Grow::share_failure(int root) {
    struct {
        comm_status_t status;
        std::array<char, 2 * kib> text;
    } cause{};
    if (parent_.rank() == root) {
        cause.status = failure_->status();
        std::string_view(failure_->what()).copy(cause.text.data(), cause.text.size() - 1);
    }
    broadcast(mutable_bytes_of(cause), root);
    cause.text.back() = '\0';
    failure_ = Error(cause.status, "{}", cause.text.data());
}

}  // namespace comm
