#include "lib/control/control.hpp"

#include <algorithm>
#include <bit>

namespace comm {

Control::Control(CommInfo info, const FlightRecorder& recorder)
    : info_(std::move(info)),
      recorder_(recorder),
      waker_(info_.job->doorbells()),
      connections_(info_, waker_),
      hang_detector_(info_, recorder),
      deadlock_detector_(info_, recorder, connections_),
      agreement_(info_.rank, info_.size(), [this](int peer, const Vote& vote) { info_.send(peer, vote); }) {
    const Job::Lock lock = info_.job->lock();
    for (int distance = 1; distance < info_.size(); distance *= 2) {
        watched_.insert((info_.rank + distance) % info_.size());
        watched_.insert((info_.rank + info_.size() - distance) % info_.size());
    }
    for (const int peer : watched_) info_.job->connect(info_.member_of(peer));
    try {
        info_.job->subscribe(info_.id, *this);  // also delivers the messages that came early, which may throw
    } catch (...) {
        connections_.stop();
        info_.job->unsubscribe(info_.id);
        throw;
    }
}

Control::~Control() { leave(longest_delay); }

void Control::leave(Duration timeout) {
    Job::Lock lock = info_.job->lock();
    if (std::exchange(left_, true)) return;
    draw_traffic();
    connections_.stop();
    info_.job->unsubscribe(info_.id);
    info_.job->or_disconnect([this] {
        const Tombstones::Messages tombstone{info_.message(broken() ? answer_when_broken() : last_report()),
                                             info_.message(agreement_.tombstone())};
        std::erase_if(watched_, [&](int peer) { return !is_present(peer); });
        for (const int peer : subset_barrier_.waiting_peers()) watched_.insert(peer);
        for (const int peer : watched_) {
            for (const ControlMessage& message : tombstone) info_.job->send(info_.member_of(peer), message);
        }
        info_.job->tombstones().add(tombstone, agreement_.tombstone().state == Vote::State::left);
    });
    info_.job->wait(lock, Clock::now() + (broken() ? std::min(timeout, longest_delay) : timeout), [&] {
        return std::ranges::all_of(watched_, [&](int peer) { return info_.job->flushed(info_.member_of(peer)); });
    });
}

StatusReport Control::last_report() const {
    StatusReport report = hang_detector_.report(recorder_.entered());
    report.leaving = true;
    return report;
}

Content Control::answer_when_broken() const { return withdrawn_ ? Content(last_report()) : Content(cause_); }

bool Control::is_neighbour(int peer) const {
    const auto ahead = static_cast<unsigned>((peer - info_.rank + info_.size()) % info_.size());
    return std::has_single_bit(ahead) || std::has_single_bit(static_cast<unsigned>(info_.size()) - ahead);
}

// Links

void Control::want_link(Lane lane, int peer) {
    if (std::exchange(connections_.find(lane, peer).wanted, true)) return;
    const Job::Lock lock = info_.job->lock();
    watched_.insert(peer);
    connections_.want(lane, peer);
}

const char* Control::transport_to(int peer) {
    const Job::Lock lock = info_.job->lock();
    return connections_.transport_to(peer);
}

void Control::halt_links() {
    const Job::Lock lock = info_.job->lock();
    connections_.halt();
}

// Failures

void Control::fail(const Error& error) {
    const Job::Lock lock = info_.job->lock();
    break_with(error);
}

void Control::abort() {
    const Job::Lock lock = info_.job->lock();
    abort_with_children(shrinking_);
}

void Control::withdraw() {
    Job::Lock lock = info_.job->lock();
    const Time deadline = Clock::now() + longest_delivery;
    while (!broken() && !present_and_undelivered().empty() && Clock::now() < deadline)
        info_.job->wait(lock, Clock::now() + 1ms, [this] { return broken(); });
    if (!broken()) {
        info_.job->or_disconnect([this] {
            withdrawn_ = true;
            break_with(Error(COMM_ERR_ABORTED, "{} has revoked the communicator", info_.describe(info_.rank)));
        });
    }
    abort_with_children(shrinking_);
}

// The survivors' communicator is shrunk in turn if it breaks during its set-up, so there may be a chain of them.
void Control::abort_with_children(bool ends_shrink) {
    for (Control* control = this; control != nullptr; control = control->child_) {
        const CommInfo& info = control->info_;
        control->shrink_aborted_ |= ends_shrink;
        info.job->or_disconnect([&] {
            const Error aborted(COMM_ERR_ABORTED, "{} aborted the communicator", info.describe(info.rank));
            control->break_with(aborted);
            control->agreement_.abort();
            control->subset_barrier_.fail(aborted);
        });
    }
    info_.job->wake();
}

void Control::watch_engine(const std::atomic<unsigned>* state) {
    const Job::Lock lock = info_.job->lock();
    deadlock_detector_.watch(state);
}

void Control::await_failure(Duration wait) {
    Job::Lock lock = info_.job->lock();
    info_.job->wait(lock, Clock::now() + wait, [this] { return broken(); });
}

// Peers are told before any caller can see the failure, so that a rank that exits on it is not taken for the cause.
void Control::break_with(const Error& symptom) {
    if (error_) return;
    error_ = symptom;
    info_.job->or_disconnect([&] {
        const Error error = deadlock_detector_.verdict().value_or(symptom);
        cause_ = {error.status(), error.what()};
        error_ = info_.error(cause_.status, cause_.text);
        const Content news = answer_when_broken();
        for (const int peer : watched_) {
            if (!left_ && is_present(peer)) info_.send(peer, news);
        }
    });
    if_memory_allows([this] { log_failure(); });
    broken_.store(true, std::memory_order_release);
    waker_.wake();
    info_.job->wake();
}

void Control::log_failure() const {
    constexpr size_t calls_logged = 8;
    std::string calls;
    for (const Record& record : recorder_.history(recorder_.entered(), calls_logged)) {
        calls += fmt::format("{}#{} {}{}", calls.empty() ? "" : ", ", record.number, describe(record.signature),
                             record.number > recorder_.completed() ? " (unfinished)" : "");
    }
    info_.log(error_->status() == COMM_ERR_ABORTED ? LogLevel::info : LogLevel::warn,
              "{}. This rank's last collectives: {}", cause_.text.empty() ? error_->what() : cause_.text.c_str(),
              calls);
}

// Leaving and shrinking

std::vector<int> Control::unconfirmed(Duration wait) {
    Job::Lock lock = info_.job->lock();
    hang_detector_.ask_for_confirmation();
    info_.job->wait(lock, Clock::now() + wait, [&] { return broken() || hang_detector_.unconfirmed().empty(); });
    return hang_detector_.unconfirmed();
}

std::vector<int> Control::undelivered() {
    const Job::Lock lock = info_.job->lock();
    return present_and_undelivered();
}

std::vector<int> Control::present_and_undelivered() const {
    std::vector<int> peers = connections_.undelivered();
    std::erase_if(peers, [this](int peer) { return departed_.contains(peer); });
    return peers;
}

Survivors Control::agree_on_survivors(Duration timeout) {
    Job::Lock lock = info_.job->lock();
    shrinking_ = true;
    agreement_.join(recorder_.completed(), timeout, Clock::now());
    if (shrink_aborted_) agreement_.abort();
    info_.job->wake(info_.id);
    // It has its own deadline.
    info_.job->wait(lock, Clock::now() + forever, [&] { return !agreement_.running() || info_.job->disconnected(); });
    if (info_.job->disconnected()) throw Error::out_of_memory();
    try {
        return agreement_.outcome(info_.describe(info_.rank));
    } catch (const Error& error) {
        throw info_.error(error.status(), error.what());
    }
}

uint64_t Control::meet_survivors(std::vector<int> ranks, Duration timeout) {
    Job::Lock lock = info_.job->lock();
    shrinking_ = true;
    shrink_aborted_ = false;
    subset_barrier_.enter(std::move(ranks), timeout);
    const auto over = [&] { return !subset_barrier_.running() || info_.job->disconnected(); };
    while (!info_.job->wait(lock, subset_barrier_.deadline(), over)) {
        if (Clock::now() >= subset_barrier_.deadline()) subset_barrier_.time_out();
    }
    if (info_.job->disconnected()) throw Error::out_of_memory();
    return subset_barrier_.outcome();
}

// The communicator may go on, and be shrunk again.
void Control::end_shrink() {
    const Job::Lock lock = info_.job->lock();
    shrinking_ = false;
    shrink_aborted_ = false;
}

void Control::forward_aborts_to(Control* child) {
    const Job::Lock lock = info_.job->lock();
    if (child != nullptr && shrink_aborted_) child->abort_with_children(true);
    child_ = child;
}

// The control thread

void Control::on_message(int member, const ControlMessage& message) {
    const bool knows_rank = message.sender != ControlMessage::unknown_rank;
    const int peer = knows_rank ? static_cast<int>(message.sender) : info_.rank_of(member);
    if (peer < 0 || peer >= info_.size() || info_.member_of(peer) != member) return;
    unreachable_.erase(peer);
    try {
        std::visit([&](const auto& content) { handle(peer, content); }, message.content);
    } catch (const Error& error) {
        on_local_error(error);
    }
}

void Control::handle(int /*peer*/, const Failure& failure) {
    if (error_) return;
    const Error error(failure.status, "{}", failure.text);
    cause_from_peer_ = true;
    break_with(error);
}

void Control::handle(int peer, const LinkSetup& setup) {
    if (broken()) return info_.send(peer, answer_when_broken());
    watched_.insert(peer);
    connections_.on_setup(peer, setup);
}

void Control::handle(int peer, const StatusQuery& query) {
    if (broken()) return info_.send(peer, answer_when_broken());
    hang_detector_.on_query(peer, query);
    connections_.check_links_to(peer);
}

void Control::handle(int peer, const Vote& vote) {
    agreement_.on_vote(peer, vote, Clock::now());
    if (vote.state == Vote::State::left) subset_barrier_.on_destroy(peer);
}

void Control::handle(int peer, const SubsetSignal& signal) { subset_barrier_.on_signal(peer, signal); }

Time Control::tick(Poller& poller) {
    Time next = Time::max();
    try {
        if (!broken()) next = connections_.tick(poller);
        if (!broken()) next = std::min(next, break_if_deadlocked());
    } catch (const Error& error) {
        on_local_error(error);
    }
    return std::min(next, agreement_.tick(Clock::now()));
}

}  // namespace comm
