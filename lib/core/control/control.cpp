#include "lib/core/control/control.hpp"

#include <algorithm>

namespace comm {
namespace {

using namespace std::chrono_literals;

// How long a cause may lag behind its echo on a link, and the tail of a link's traffic behind a farewell.
constexpr Duration longest_lag = 500ms;
constexpr size_t calls_logged = 8;

}  // namespace

Control::Control(Team team, const Recorder& recorder)
    : team_(std::move(team)),
      recorder_(recorder),
      linker_(team_, doorbell_),
      inquiry_(team_, recorder),
      election_(team_) {
    const Job::Lock lock = team_.job->lock();
    for (int distance = 1; distance < team_.size(); distance *= 2) {
        watched_.insert((team_.rank + distance) % team_.size());
        watched_.insert((team_.rank + team_.size() - distance) % team_.size());
    }
    for (const int peer : watched_) team_.job->connect(team_.member_of(peer));
    team_.job->subscribe(team_.id, *this);
}

Control::~Control() { leave(longest_lag); }

void Control::leave(Duration timeout) {
    Job::Lock lock = team_.job->lock();
    if (std::exchange(left_, true)) return;
    Report farewell = inquiry_.report(recorder_.entered());
    farewell.leaving = true;
    std::vector<Letter> last_words{team_.letter(broken() ? Content(cause_) : Content(farewell)),
                                   team_.letter(election_.last_vote())};
    std::erase_if(watched_, [&](int peer) { return departed_.contains(peer) || unreachable_.contains(peer); });
    for (const int peer : watched_) {
        for (const Letter& letter : last_words) team_.job->send(team_.member_of(peer), letter);
    }
    team_.job->unsubscribe(team_.id, std::move(last_words));
    team_.job->wait(lock, Clock::now() + (broken() ? std::min(timeout, longest_lag) : timeout), [&] {
        return std::ranges::all_of(watched_, [&](int peer) { return team_.job->flushed(team_.member_of(peer)); });
    });
}

// Links

void Control::want_link(Lane lane, int peer) {
    if (std::exchange(linker_.find(lane, peer).wanted, true)) return;
    const Job::Lock lock = team_.job->lock();
    watched_.insert(peer);
    linker_.want(lane, peer);
}

const char* Control::transport_to(int peer) {
    const Job::Lock lock = team_.job->lock();
    return linker_.transport_to(peer);
}

void Control::halt_links() {
    const Job::Lock lock = team_.job->lock();
    linker_.halt();
}

// Failures

void Control::fail(const Error& error) {
    const Job::Lock lock = team_.job->lock();
    break_with(error);
}

void Control::abort() {
    const Job::Lock lock = team_.job->lock();
    break_for_abort();
    if (shrinking_) abort_shrink();
}

void Control::break_for_abort() {
    break_with(Error(COMM_ERR_ABORTED, "{} aborted the communicator", team_.describe(team_.rank)));
}

// A successor that breaks is shrunk in turn, so there may be a line of them.
void Control::abort_shrink() {
    for (Control* control = this; control != nullptr; control = control->successor_) {
        control->shrink_aborted_ = true;
        control->break_for_abort();
        control->election_.abort();
    }
}

void Control::fail_unless_explained(int peer, const Error& error) {
    Job::Lock lock = team_.job->lock();
    if (broken()) return;
    inquiry_.ask(peer);
    team_.job->wait(lock, Clock::now() + longest_lag, [&] { return broken() || departed_.contains(peer); });
    if (departed_.contains(peer) && error.status() == COMM_ERR_PEER_LOST) break_for_departure(peer, "a call");
    break_with(error);
}

void Control::await_failure(Duration wait) {
    Job::Lock lock = team_.job->lock();
    team_.job->wait(lock, Clock::now() + wait, [this] { return broken(); });
}

// The flood is written before any caller can see the failure, so that one who exits on it is not taken for the cause.
void Control::break_with(const Error& error) {
    if (broken()) return;
    cause_ = {error.status(), error.what()};
    for (const int peer : watched_) {
        if (!left_ && !departed_.contains(peer) && !unreachable_.contains(peer)) team_.send(peer, cause_);
    }
    std::string calls;
    for (const Record& record : recorder_.history(recorder_.entered(), calls_logged)) {
        calls += fmt::format("{}#{} {}{}", calls.empty() ? "" : ", ", record.number, describe(record.signature),
                             record.number > recorder_.completed() ? " (unfinished)" : "");
    }
    team_.log(error.status() == COMM_ERR_ABORTED ? LogLevel::info : LogLevel::warn,
              "{}. This rank's last collectives: {}", error.what(), calls);
    broken_.store(true, std::memory_order_release);
    doorbell_.ring();
    team_.job->wake();
}

void Control::break_for_departure(int peer, std::string_view call) {
    break_with(Error(COMM_ERR_PEER_LOST, "{} destroyed the communicator after {}, but {} still needs it for {}",
                     team_.describe(peer), describe(departed_.at(peer).last), team_.describe(team_.rank), call));
}

void Control::fail_for_absence() {
    const Job::Lock lock = team_.job->lock();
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
    const Job::Lock lock = team_.job->lock();
    for (const int peer : peers) {
        const auto departed = departed_.find(peer);
        if (departed != departed_.end() && polled - departed->second.heard > std::min(patience, longest_lag)) {
            return break_for_departure(peer, activity);
        }
        if (peer != team_.rank) inquiry_.ask(peer);
    }
}

void Control::stall(std::vector<int> peers, std::string activity, Duration patience) {
    const Job::Lock lock = team_.job->lock();
    inquiry_.stall(std::move(peers), std::move(activity), patience);
}

void Control::resume() {
    const Job::Lock lock = team_.job->lock();
    inquiry_.resume();
}

std::string Control::blame(std::vector<int> peers, bool in_collective) {
    const Job::Lock lock = team_.job->lock();
    return inquiry_.blame(std::move(peers), in_collective);
}

std::vector<int> Control::unconfirmed(std::vector<int> peers, Duration wait) {
    Job::Lock lock = team_.job->lock();
    const auto settled = [&](int peer) {
        return departed_.contains(peer) || unreachable_.contains(peer) ||
               inquiry_.has_confirmed(peer, recorder_.entered());
    };
    std::erase_if(peers, settled);
    for (const int peer : peers) inquiry_.ask(peer);
    team_.job->wait(lock, Clock::now() + wait, [&] { return broken() || std::ranges::all_of(peers, settled); });
    std::erase_if(peers, settled);
    return peers;
}

std::vector<int> Control::undelivered() {
    const Job::Lock lock = team_.job->lock();
    std::vector<int> peers = linker_.undelivered();
    std::erase_if(peers, [this](int peer) { return departed_.contains(peer); });
    return peers;
}

Survivors Control::elect_survivors(Duration timeout) {
    Job::Lock lock = team_.job->lock();
    shrinking_ = true;
    election_.join(recorder_.completed(), timeout);
    if (shrink_aborted_) election_.abort();
    team_.job->wait(lock, Clock::now() + forever, [&] { return !election_.running(); });  // it has its own deadline
    return election_.outcome();
}

Control::Succession::Succession(Control& old, Control& successor) : old_(old) {
    const Job::Lock lock = old_.team_.job->lock();
    if (old_.shrink_aborted_) successor.abort_shrink();
    old_.successor_ = &successor;
}

Control::Succession::~Succession() {
    const Job::Lock lock = old_.team_.job->lock();
    old_.successor_ = nullptr;
}

// The control thread

void Control::on_letter(int member, const Letter& letter) {
    const auto peer = static_cast<int>(letter.sender);
    if (letter.sender >= team_.members.size() || team_.member_of(peer) != member) return;
    try {
        std::visit([&](const auto& content) { hear(peer, content); }, letter.content);
    } catch (const Error& error) {
        on_trouble(error);
    }
}

void Control::hear(int /*peer*/, const Failure& failure) { break_with(Error(failure.status, "{}", failure.text)); }

void Control::hear(int peer, const LinkNews& news) {
    if (broken()) return team_.send(peer, cause_);
    watched_.insert(peer);
    linker_.hear(peer, news);
}

void Control::hear(int peer, const Question& question) {
    if (broken()) return team_.send(peer, cause_);
    inquiry_.answer(peer, question);
}

void Control::hear(int peer, const Report& report) {
    if (const std::optional<Error> mismatch = inquiry_.hear(peer, report)) break_with(*mismatch);
    if (!report.leaving) return;
    departed_.try_emplace(peer, Departure{report.latest, Clock::now()});
    last_attended_ = std::min(last_attended_.load(), report.latest.number);
    break_for_absence();
}

void Control::hear(int peer, const Vote& vote) { election_.hear(peer, vote); }

void Control::on_loss(int member, const Loss& loss) {
    const auto peer = static_cast<int>(std::ranges::find(team_.members, member) - team_.members.begin());
    if (peer == team_.size()) return;
    election_.on_loss(peer, loss);
    unreachable_.insert(peer);
    if (!watched_.contains(peer) || departed_.contains(peer)) return;
    break_with(Error(COMM_ERR_PEER_LOST,
                     "{} is lost: it died, exited without comm_destroy or is cut off from rank {} ({})",
                     team_.describe(peer), team_.rank, loss.reason));
}

void Control::on_trouble(const Error& error) {
    break_with(Error(error.status(), "{} failed: {}", team_.describe(team_.rank), error.what()));
}

void Control::tick(Poller& poller) {
    try {
        if (!broken()) linker_.tick(poller);
    } catch (const Error& error) {
        on_trouble(error);
    }
    election_.tick(poller);
}

}  // namespace comm
