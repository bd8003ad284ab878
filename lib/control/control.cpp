#include "lib/control/control.hpp"

#include <algorithm>

namespace comm {
namespace {

using namespace std::chrono_literals;

// How long a cause may lag behind its echo on a link, and the tail of a link's traffic behind a farewell.
constexpr Duration longest_lag = 500ms;
constexpr size_t calls_logged = 8;

}  // namespace

Control::Control(CommInfo info, const FlightRecorder& recorder)
    : info_(std::move(info)),
      recorder_(recorder),
      connections_(info_, doorbell_),
      hang_detector_(info_, recorder),
      agreement_(info_.rank, info_.size(), [this](int peer, const Vote& vote) { info_.send(peer, vote); }) {
    const Job::Lock lock = info_.job->lock();
    for (int distance = 1; distance < info_.size(); distance *= 2) {
        watched_.insert((info_.rank + distance) % info_.size());
        watched_.insert((info_.rank + info_.size() - distance) % info_.size());
    }
    for (const int peer : watched_) info_.job->connect(info_.member_of(peer));
    info_.job->subscribe(info_.id, *this);
}

Control::~Control() { leave(longest_lag); }

void Control::leave(Duration timeout) {
    Job::Lock lock = info_.job->lock();
    if (std::exchange(left_, true)) return;
    StatusReport farewell = hang_detector_.report(recorder_.entered());
    farewell.leaving = true;
    std::vector<ControlMessage> last_words{info_.letter(broken() ? Content(cause_) : Content(farewell)),
                                           info_.letter(agreement_.tombstone())};
    std::erase_if(watched_, [&](int peer) { return departed_.contains(peer) || unreachable_.contains(peer); });
    for (const int peer : watched_) {
        for (const ControlMessage& letter : last_words) info_.job->send(info_.member_of(peer), letter);
    }
    info_.job->unsubscribe(info_.id, std::move(last_words));
    info_.job->wait(lock, Clock::now() + (broken() ? std::min(timeout, longest_lag) : timeout), [&] {
        return std::ranges::all_of(watched_, [&](int peer) { return info_.job->flushed(info_.member_of(peer)); });
    });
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
    break_for_abort();
    if (shrinking_) abort_shrink();
}

void Control::break_for_abort() {
    break_with(Error(COMM_ERR_ABORTED, "{} aborted the communicator", info_.describe(info_.rank)));
}

// A successor that breaks is shrunk in turn, so there may be a line of them.
void Control::abort_shrink() {
    for (Control* control = this; control != nullptr; control = control->successor_) {
        control->shrink_aborted_ = true;
        control->break_for_abort();
        control->agreement_.abort();
    }
    info_.job->wake();
}

void Control::fail_unless_explained(int peer, const Error& error) {
    Job::Lock lock = info_.job->lock();
    if (broken()) return;
    hang_detector_.ask(peer);
    info_.job->wait(lock, Clock::now() + longest_lag, [&] { return broken() || departed_.contains(peer); });
    if (departed_.contains(peer) && error.status() == COMM_ERR_PEER_LOST) break_for_departure(peer, "a call");
    break_with(error);
}

void Control::await_failure(Duration wait) {
    Job::Lock lock = info_.job->lock();
    info_.job->wait(lock, Clock::now() + wait, [this] { return broken(); });
}

// The flood is written before any caller can see the failure, so that one who exits on it is not taken for the cause.
void Control::break_with(const Error& error) {
    if (broken()) return;
    cause_ = {error.status(), error.what()};
    for (const int peer : watched_) {
        if (!left_ && !departed_.contains(peer) && !unreachable_.contains(peer)) info_.send(peer, cause_);
    }
    std::string calls;
    for (const Record& record : recorder_.history(recorder_.entered(), calls_logged)) {
        calls += fmt::format("{}#{} {}{}", calls.empty() ? "" : ", ", record.number, describe(record.signature),
                             record.number > recorder_.completed() ? " (unfinished)" : "");
    }
    info_.log(error.status() == COMM_ERR_ABORTED ? LogLevel::info : LogLevel::warn,
              "{}. This rank's last collectives: {}", error.what(), calls);
    broken_.store(true, std::memory_order_release);
    doorbell_.ring();
    info_.job->wake();
}

void Control::break_for_departure(int peer, std::string_view call) {
    break_with(Error(COMM_ERR_PEER_LOST, "{} destroyed the communicator after {}, but {} still needs it for {}",
                     info_.describe(peer), describe(departed_.at(peer).last), info_.describe(info_.rank), call));
}

void Control::fail_for_absence() {
    const Job::Lock lock = info_.job->lock();
    break_for_absence();
}

void Control::break_for_absence() {
    const Record latest = recorder_.latest();
    if (latest.signature.verb == Verb::refused) return;
    for (const auto& [peer, departure] : departed_) {
        if (departure.last.number < latest.number) return break_for_departure(peer, describe(latest));
    }
}

// Stalls

void Control::question(std::span<const int> peers, const std::string& activity, Time polled, Duration patience) {
    const Job::Lock lock = info_.job->lock();
    for (const int peer : peers) {
        const auto departed = departed_.find(peer);
        if (departed != departed_.end() && polled - departed->second.heard > std::min(patience, longest_lag)) {
            return break_for_departure(peer, activity);
        }
        if (peer != info_.rank) hang_detector_.ask(peer);
    }
}

void Control::stall(std::vector<int> peers, std::string activity, Duration patience) {
    const Job::Lock lock = info_.job->lock();
    hang_detector_.stall(std::move(peers), std::move(activity), patience);
}

void Control::resume() {
    const Job::Lock lock = info_.job->lock();
    hang_detector_.resume();
}

std::string Control::blame(std::vector<int> peers, bool in_collective) {
    const Job::Lock lock = info_.job->lock();
    return hang_detector_.blame(std::move(peers), in_collective);
}

std::vector<int> Control::unconfirmed(std::vector<int> peers, Duration wait) {
    Job::Lock lock = info_.job->lock();
    const auto settled = [&](int peer) {
        return departed_.contains(peer) || unreachable_.contains(peer) ||
               hang_detector_.has_confirmed(peer, recorder_.entered());
    };
    std::erase_if(peers, settled);
    for (const int peer : peers) hang_detector_.ask(peer);
    info_.job->wait(lock, Clock::now() + wait, [&] { return broken() || std::ranges::all_of(peers, settled); });
    std::erase_if(peers, settled);
    return peers;
}

std::vector<int> Control::undelivered() {
    const Job::Lock lock = info_.job->lock();
    std::vector<int> peers = connections_.undelivered();
    std::erase_if(peers, [this](int peer) { return departed_.contains(peer); });
    return peers;
}

Survivors Control::elect_survivors(Duration timeout) {
    Job::Lock lock = info_.job->lock();
    shrinking_ = true;
    agreement_.join(recorder_.completed(), timeout, Clock::now());
    if (shrink_aborted_) agreement_.abort();
    info_.job->wake();
    info_.job->wait(lock, Clock::now() + forever, [&] { return !agreement_.running(); });  // it has its own deadline
    return agreement_.outcome(info_.describe(info_.rank));
}

Control::Succession::Succession(Control& old, Control& successor) : old_(old) {
    const Job::Lock lock = old_.info_.job->lock();
    if (old_.shrink_aborted_) successor.abort_shrink();
    old_.successor_ = &successor;
}

Control::Succession::~Succession() {
    const Job::Lock lock = old_.info_.job->lock();
    old_.successor_ = nullptr;
}

// The control thread

void Control::on_letter(int member, const ControlMessage& letter) {
    const auto peer = static_cast<int>(letter.sender);
    if (letter.sender >= info_.members.size() || info_.member_of(peer) != member) return;
    try {
        std::visit([&](const auto& content) { hear(peer, content); }, letter.content);
    } catch (const Error& error) {
        on_trouble(error);
    }
}

void Control::hear(int /*peer*/, const Failure& failure) { break_with(Error(failure.status, "{}", failure.text)); }

void Control::hear(int peer, const LinkSetup& news) {
    if (broken()) return info_.send(peer, cause_);
    watched_.insert(peer);
    connections_.hear(peer, news);
}

void Control::hear(int peer, const StatusQuery& question) {
    if (broken()) return info_.send(peer, cause_);
    hang_detector_.answer(peer, question);
}

void Control::hear(int peer, const StatusReport& report) {
    if (const std::optional<Error> mismatch = hang_detector_.hear(peer, report)) break_with(*mismatch);
    if (!report.leaving) return;
    departed_.try_emplace(peer, Departure{report.latest, Clock::now()});
    last_attended_ = std::min(last_attended_.load(), report.latest.number);
    break_for_absence();
}

void Control::hear(int peer, const Vote& vote) { agreement_.on_vote(peer, vote, Clock::now()); }

void Control::on_loss(int member, const Loss& loss) {
    const auto peer = static_cast<int>(std::ranges::find(info_.members, member) - info_.members.begin());
    if (peer == info_.size()) return;
    agreement_.on_disconnect(peer, loss.exited);
    unreachable_.insert(peer);
    if (!watched_.contains(peer) || departed_.contains(peer)) return;
    break_with(Error(COMM_ERR_PEER_LOST,
                     "{} is lost: it died, exited without comm_destroy or is cut off from rank {} ({})",
                     info_.describe(peer), info_.rank, loss.reason));
}

void Control::on_trouble(const Error& error) {
    break_with(Error(error.status(), "{} failed: {}", info_.describe(info_.rank), error.what()));
}

void Control::tick(Poller& poller) {
    try {
        if (!broken()) connections_.tick(poller);
    } catch (const Error& error) {
        on_trouble(error);
    }
    poller.wake_by(agreement_.tick(Clock::now()));
}

}  // namespace comm
