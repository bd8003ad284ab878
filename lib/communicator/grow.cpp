#include "lib/communicator/grow.hpp"

#include <numeric>

#include "lib/base/parse.hpp"

namespace comm {
namespace {

constexpr Duration decision_interval = 1s;
// In a row that fail with every newcomer still there. A shortage may pass, but a firewall stays.
constexpr int most_vain_attempts = 3;

std::vector<int> ranks_up_to(int size) {
    std::vector<int> ranks(static_cast<size_t>(size));
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
}

// The others wait for the leader, which may itself wait for a newcomer until the timeout.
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
        grown_->update_job_file();
        grown_->synchronize();
    } catch (...) {
        grown_->fail(current_error(), "in a grow");  // the others have it too, and can shrink it
    }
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
    if (const std::vector<int> contacts = parent_.contacts(); !contacts.empty()) leader_ = contacts.front();
    if (leads() && parent_.listener_)
        admission_.emplace(*parent_.listener_, AgreedSettings::of(settings_), parent_.info().log,
                           [this] { check_parent(); });
    while (true) {
        check_parent();
        const Decision decision = allgather(leads() ? decide() : Decision{})[static_cast<size_t>(leader_)];
        if (decision.kind == Decision::Kind::attempt && attempt(decision.newcomers)) return true;
        if (decision.kind != Decision::Kind::give_up) continue;
        share_failure(leader_);
        return false;
    }
}

Grow::Decision Grow::decide() {
    if (!failure_) return admission_ ? await_newcomers() : Decision{Decision::Kind::attempt, 0};
    vain_attempts_ = !admission_ || admission_->call_roll() ? vain_attempts_ + 1 : 0;
    if (vain_attempts_ == 0 || (vain_attempts_ < most_vain_attempts && Clock::now() < deadline())) {
        failure_.reset();
        return {Decision::Kind::wait, 0};
    }
    if (admission_) admission_->refuse(*failure_);
    failure_ = Error(failure_->status(), "grow failed: {}", failure_->what());
    return {Decision::Kind::give_up, 0};
}

Grow::Decision Grow::await_newcomers() {
    // The file may have named other members, of a part or another init, and newcomers need a moment to come over.
    if (parent_.update_job_file() && wanted_ == 0) std::this_thread::sleep_for(2 * join::file_interval);
    const size_t most = wanted_ > 0 ? wanted_ : static_cast<size_t>(COMM_MAX_RANKS - parent_.size());
    const bool overdue = wanted_ > 0 && attempts_ > 0 && Clock::now() >= deadline();
    if (!overdue && admission_->gather(wanted_, most, std::min(deadline(), Clock::now() + decision_interval)))
        return {Decision::Kind::attempt, static_cast<int32_t>(admission_->chosen())};

    const std::string absence = fmt::format("{} of {} newcomers have called comm_join with COMM_JOB_FILE={}",
                                            std::min(wanted_, admission_->chosen() + parent_.listener_->waiting()),
                                            wanted_, printable(parent_.listener_->path()));
    if (Clock::now() >= deadline()) {
        failure_ = Error(COMM_ERR_TIMEOUT, "grow timed out after {:g} s: {}", to_seconds(settings_.timeout), absence);
        return {Decision::Kind::give_up, 0};
    }
    if (Clock::now() - started_ >= settings_.warn_after && !std::exchange(warned_, true))
        parent_.info().log(LogLevel::warn, "grow has waited for {:g} s: {}", to_seconds(settings_.warn_after), absence);
    return {Decision::Kind::wait, 0};
}

// Says whether the members have committed it.
bool Grow::attempt(int newcomers) {
    ++attempts_;
    failure_.reset();
    try {
        if (newcomers == 0) {
            make_copy();
        } else {
            grown_ = Communicator::init(
                parent_.rank(), parent_.size() + newcomers,
                [this](Bytes mine, MutableBytes all, Duration /*timeout*/) { exchange(mine, all); }, settings_,
                parent_.aborts_.get_token(),
                Communicator::Lineage{parent_.size(), parent_.join_token_, parent_.join_generation_ + 1});
        }
        if (grown_->control_.broken()) throw grown_->control_.cause();
    } catch (...) {
        failure_ = current_error();
        drop_grown();
    }
    std::vector<comm_status_t> outcomes;
    try {
        outcomes = allgather(grown_ ? COMM_OK : failure_->status());
    } catch (const Error&) {
        // Others may have heard that all succeeded, and then they count on this rank's vote.
        if (grown_ && commit()) return true;
        throw;
    }
    // A rank that fails by itself drops its communicator, and so is merely lost to the others.
    const auto worst = std::ranges::max_element(outcomes, {}, [](comm_status_t status) {
        return status == COMM_OK ? 0 : status == COMM_ERR_PEER_LOST || status == COMM_ERR_ABORTED ? 1 : 2;
    });
    if (*worst == COMM_OK) {
        if (commit()) return true;
        throw members_->control_.cause();
    }
    drop_grown();
    share_failure(static_cast<int>(worst - outcomes.begin()));
    return false;
}

// Without newcomers the job stays, so a program can afford to look for some now and then.
void Grow::make_copy() {
    const uint64_t id = mix(members_id_, attempts_);
    try {
        parent_.expect_part(id);
        members_->synchronize();
        grown_ = parent_.make_part(id, ranks_up_to(parent_.size()), parent_.info().name, settings_);
    } catch (...) {
        parent_.give_up_part(id, COMM_ERR_PEER_LOST, current_error());
        throw;
    }
    const std::stop_callback on_abort(parent_.aborts_.get_token(), [this] { grown_->break_off(); });
    grown_->set_up_alone();
}

void Grow::exchange(Bytes mine, MutableBytes all) try {
    std::vector<PeerInfoEnvelope> table(all.size() / mine.size(), load<PeerInfoEnvelope>(mine));
    const MutableBytes bytes = std::as_writable_bytes(std::span(table));
    if (leads()) admission_->place(table, parent_.join_generation_ + 1, Clock::now() + settings_.timeout);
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
    if (leads()) admission_->send_table(bytes, Clock::now() + settings_.timeout);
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
