#include "lib/job/connection_manager.hpp"

#include <algorithm>

namespace comm {
namespace {

using Stage = LinkSetup::Stage;
using Purpose = Pairing::Purpose;

constexpr Duration first_upgrade_pause = 1s;
constexpr Duration longest_upgrade_pause = 64s;
// Of a replay that the link's user is not moving on.
constexpr Duration replay_interval = 10ms;
constexpr int most_fruitless_paths = 3;

bool offers(const ProcessInfo& member, const Transport& transport) {
    return std::ranges::find(member.transports, transport_code(transport.name())) != member.transports.end();
}

}  // namespace

ConnectionManager::ConnectionManager(const CommInfo& info, Waker& waker)
    : info_(info), waker_(waker), slots_(2 * info.members.size()) {}

// In the order that the lower rank prefers, so that both ends agree.
std::vector<Transport*> ConnectionManager::common_transports(int peer) const {
    std::vector<Transport*> common;
    for (const uint16_t code : info_.process_of(std::min(peer, info_.rank)).transports) {
        for (const std::unique_ptr<Transport>& transport : info_.job->transports()) {
            if (transport_code(transport->name()) == code && offers(info_.process_of(peer), *transport) &&
                (info_.is_local(peer) || transport->crosses_hosts())) {
                common.push_back(transport.get());
            }
        }
    }
    return common;
}

// Why this rank's transports ahead of `chosen` were never tried with the peer.
std::string ConnectionManager::passed_over(int peer, const Transport* chosen) const {
    const std::vector<Transport*> common = common_transports(peer);
    std::string reasons;
    for (const std::unique_ptr<Transport>& transport : info_.job->transports()) {
        if (transport.get() == chosen) break;
        if (std::ranges::find(common, transport.get()) != common.end()) continue;
        reasons += fmt::format("; {}: {} {}", transport->name(), info_.mention(peer),
                               offers(info_.process_of(peer), *transport) ? "is on another host" : "does not offer it");
    }
    return reasons;
}

std::vector<Transport*> ConnectionManager::better_transports(int peer, const Transport* present) const {
    std::vector<Transport*> better = common_transports(peer);
    better.erase(std::ranges::find(better, present), better.end());
    std::erase_if(better, [](const Transport* transport) { return !transport->may_recover(); });
    return better;
}

const char* ConnectionManager::transport_to(int peer) const {
    if (peer == info_.rank) return "self";
    for (const Lane lane : {Lane::collectives, Lane::messages}) {
        const auto found = pairs_.find({peer, lane});
        if (found != pairs_.end() && found->second.link) return found->second.transport->name();
    }
    const std::vector<Transport*> common = common_transports(peer);
    return common.empty() ? "none" : common.front()->name();
}

void ConnectionManager::draw_traffic() noexcept {
    for (auto& [key, pair] : pairs_) draw_traffic(pair);
}

void ConnectionManager::draw_traffic(Pair& pair) const noexcept {
    if (!pair.link) return;
    ByteCounts counted;
    counted.add(pair.link->counters());
    info_.job->traffic().draw(pair.transport->name(), counted, pair.drawn);
}

void ConnectionManager::add_degraded(std::vector<RankStatus::DegradedLink>& links) const {
    for (const auto& [key, pair] : pairs_) {
        if (!pair.link) continue;
        const Transport* const preferred = common_transports(key.first).front();
        const bool down = pair.attempt && pair.attempt->purpose() == Purpose::repair;
        if (down || pair.transport != preferred)
            links.push_back({info_.member_of(key.first), down ? nullptr : pair.transport->name(), preferred->name()});
    }
}

Error ConnectionManager::no_link(const Key& key, const Pair& pair) const {
    const std::string reasons = passed_over(key.first, nullptr) + pair.attempt->reasons();
    if (const std::optional<Error> failure = pair.resumable != nullptr ? pair.resumable->failure() : std::nullopt) {
        return {COMM_ERR_PEER_LOST,     "its {} link to {} failed ({}), and no entry of COMM_TRANSPORTS replaces it{}",
                pair.transport->name(), info_.describe(key.first),
                failure->what(),        reasons};
    }
    return {common_transports(key.first).empty() ? COMM_ERR_UNSUPPORTED : COMM_ERR_SYSTEM,
            "no entry of COMM_TRANSPORTS links it with {}{}", info_.describe(key.first), reasons};
}

// Beginning an attempt

ConnectionManager::Pair& ConnectionManager::pair_of(const Key& key) {
    const auto [place, is_new] = pairs_.try_emplace(key);
    if (is_new) begin(key, place->second, 0);
    return place->second;
}

void ConnectionManager::want(Lane lane, int peer) {
    if (stopped_) return;
    pair_of({peer, lane});
    info_.job->wake(info_.id);
}

void ConnectionManager::begin(const Key& key, Pair& pair, uint32_t epoch) {
    const auto [peer, lane] = key;
    LinkAttempt::Goal goal{peer, lane, epoch, common_transports(peer), Purpose::first};
    if (epoch % 2 == 1) {
        goal.purpose = Purpose::upgrade;
        goal.transports = better_transports(peer, pair.transport);
    } else if (epoch > 0) {
        goal.purpose = Purpose::repair;
        if (pair.resumable->fruitless_paths() >= most_fruitless_paths) goal.shunned = pair.transport;
    }
    pair.epoch = epoch;
    unsettled_.insert(key);
    pair.attempt.emplace(info_, waker_, std::move(goal));
    pair.suspended = false;
}

void ConnectionManager::repair_if_failed(const Key& key, Pair& pair) {
    if (pair.resumable == nullptr || (pair.attempt && pair.attempt->purpose() == Purpose::repair)) return;
    const std::optional<Error> failure = pair.resumable->failure();
    if (!failure) return;
    begin(key, pair, (pair.epoch | 1) + 1);
    const bool deliberate = failure->status() == COMM_ERR_ABORTED;
    pair.attempt->send(Stage::broken, Writer().put(uint8_t{deliberate}).put_text(failure->what()).message());
}

void ConnectionManager::check_links_to(int peer) {
    for (auto next = pairs_.lower_bound({peer, Lane::collectives}); next != pairs_.end() && next->first.first == peer;
         ++next) {
        if (next->second.resumable != nullptr) next->second.resumable->check();
    }
}

void ConnectionManager::follow_transports() {
    const Transport::Events events = info_.job->transport_events();
    const Transport::Events before = std::exchange(seen_, events);
    if (!path_failed_.exchange(false) && events == before) return;
    for (auto& [key, pair] : pairs_) {
        if (pair.resumable == nullptr) continue;
        if (events.failures != before.failures && pair.transport->may_recover()) pair.resumable->check();
        if (events.recoveries != before.recoveries) {
            pair.upgrade_pause = {};
            if (pair.next_upgrade != Time::max()) pair.next_upgrade = Clock::now();
        }
        repair_if_failed(key, pair);
    }
}

// Following it through

void ConnectionManager::on_setup(int peer, const LinkSetup& setup) {
    if (stopped_) return;
    const Key key{peer, setup.lane};
    Pair& pair = pair_of(key);
    if (setup.epoch > pair.epoch && pair.resumable != nullptr) begin(key, pair, setup.epoch);
    if (setup.epoch != pair.epoch || !pair.attempt) return;

    Reader detail(setup.detail);
    if (setup.stage == Stage::broken && pair.attempt->purpose() == Purpose::repair) {
        const comm_status_t status = detail.get<uint8_t>() != 0 ? COMM_ERR_ABORTED : COMM_ERR_PEER_LOST;
        pair.resumable->suspend(Error(status, "on {}: {}", info_.mention(peer), detail.get_text()));
    } else if (setup.stage == Stage::suspended && pair.suspended) {
        pair.attempt->send(Stage::sealed, Writer().put(pair.resumable->seal()).message());
    } else if (setup.stage == Stage::sealed && pair.suspended) {
        resume(key, pair, detail.get<uint64_t>());
    } else {
        pair.attempt->on_setup(setup);
    }
    advance(key, pair);  // at once, since the peer's next message may count on it
}

Time ConnectionManager::tick(Poller& poller) {
    Time next_tick = Time::max();
    if (stopped_) return next_tick;
    follow_transports();
    for (auto next = unsettled_.begin(); next != unsettled_.end();) {
        Pair& pair = pairs_.at(*next);
        const Time due = advance(*next, pair);
        poller.wake_by(due);
        // Any round may bring what a proof waits for.
        next_tick = std::min(next_tick, pair.attempt && due != Time::max() ? Time::min() : due);
        next = pair.attempt || due != Time::max() ? std::next(next) : unsettled_.erase(next);
    }
    return next_tick;
}

// Returns when the pair next needs a turn, if no message comes first.
Time ConnectionManager::advance(const Key& key, Pair& pair) {
    repair_if_failed(key, pair);
    if (!pair.attempt && Clock::now() >= pair.next_upgrade) begin(key, pair, (pair.epoch + 1) | 1);
    Time due = pair.attempt ? advance_attempt(key, pair) : Time::max();
    if (!pair.attempt) due = pair.next_upgrade;
    if (pair.replaying != nullptr && pair.replaying->replay()) pair.replaying = nullptr;
    return pair.replaying != nullptr ? std::min(due, Clock::now() + replay_interval) : due;
}

Time ConnectionManager::advance_attempt(const Key& key, Pair& pair) {
    const Time due = pair.attempt->advance();
    if (pair.attempt->proven() && !pair.link) {
        hand_over(key, pair);
    } else if (pair.attempt->proven() && !std::exchange(pair.suspended, true)) {
        pair.resumable->suspend();
        pair.attempt->send(Stage::suspended);
    } else if (pair.attempt->exhausted() && pair.attempt->purpose() == Purpose::upgrade) {
        end_attempt(key, pair);
    } else if (pair.attempt->hopeless()) {
        throw no_link(key, pair);
    }
    return due;
}

void ConnectionManager::hand_over(const Key& key, Pair& pair) {
    const auto [peer, lane] = key;
    pair.transport = &pair.attempt->transport();
    const std::string& reasons = pair.attempt->reasons();
    info_.log(reasons.empty() ? LogLevel::info : LogLevel::warn, "using {} to {}{}{}", pair.transport->name(),
              info_.describe(peer), passed_over(peer, pair.transport), reasons);
    pair.link = pair.attempt->take_link();
    if (pair.link->resumable() != nullptr) {
        auto resumable = std::make_unique<ResumableLink>(std::move(pair.link), [this] {
            path_failed_ = true;
            info_.job->wake(info_.id);
        });
        pair.resumable = resumable.get();
        pair.link = std::move(resumable);
    }
    end_attempt(key, pair);
    find(lane, peer).link.store(pair.link.get(), std::memory_order_release);
    waker_.wake();
}

void ConnectionManager::resume(const Key& key, Pair& pair, uint64_t peer_has) {
    draw_traffic(pair);  // while it still counts for the old path's transport
    const Transport* const before = std::exchange(pair.transport, &pair.attempt->transport());
    const std::string peer = info_.describe(key.first);
    if (const std::optional<Error> failure = pair.resumable->failure()) {
        const bool news =
            failure->status() != COMM_ERR_ABORTED && info_.job->is_first_warning(info_.member_of(key.first));
        info_.log(news ? LogLevel::warn : LogLevel::info, "the {} link to {} failed ({}); going on over {}{}",
                  before->name(), peer, failure->what(), pair.transport->name(), pair.attempt->reasons());
    } else {
        info_.log(LogLevel::info, "the link to {} moves from {} to {}", peer, before->name(), pair.transport->name());
    }
    std::unique_ptr<Link> path = pair.attempt->take_link();
    const bool replaceable = path->resumable() != nullptr;
    pair.resumable->resume(std::move(path), peer_has);
    pair.replaying = pair.resumable;
    if (pair.attempt->purpose() == Purpose::repair && pair.resumable->fruitless_paths() == 0) pair.upgrade_pause = {};
    if (!replaceable) pair.resumable = nullptr;
    end_attempt(key, pair);
    waker_.wake();
}

void ConnectionManager::end_attempt(const Key& key, Pair& pair) const {
    pair.attempt.reset();
    pair.next_upgrade = Time::max();
    if (pair.resumable == nullptr || better_transports(key.first, pair.transport).empty()) return;
    pair.upgrade_pause = std::clamp(2 * pair.upgrade_pause, first_upgrade_pause, longest_upgrade_pause);
    pair.next_upgrade = Clock::now() + pair.upgrade_pause;
}

// Leaving

void ConnectionManager::on_departure(int peer) {
    for (auto next = pairs_.lower_bound({peer, Lane::collectives}); next != pairs_.end() && next->first.first == peer;
         ++next) {
        Pair& pair = next->second;
        pair.replaying = nullptr;
        if (pair.resumable == nullptr) continue;
        std::exchange(pair.resumable, nullptr)->make_final();
        end_attempt(next->first, pair);
    }
    waker_.wake();
}

Backlog ConnectionManager::backlog(Lane lane, int peer, bool sending) const {
    const auto found = pairs_.find({peer, lane});
    if (found == pairs_.end()) return Backlog::none;
    const Pair& pair = found->second;
    if (!pair.link || pair.replaying != nullptr) return Backlog::moving;
    if (pair.resumable == nullptr) return pair.transport->shares_memory() ? Backlog::none : Backlog::unknown;
    const Backlog backlog = pair.resumable->backlog();
    // A network's transport may hold a send back for want of buffers of its own, which other traffic frees.
    return backlog == Backlog::none && sending ? Backlog::unknown : backlog;
}

bool ConnectionManager::has_link(int peer) const {
    return std::ranges::any_of(std::array{Lane::collectives, Lane::messages}, [&](Lane lane) {
        const auto found = pairs_.find({peer, lane});
        return found != pairs_.end() && found->second.link;
    });
}

std::vector<int> ConnectionManager::undelivered() const {
    std::vector<int> peers;
    for (const auto& [key, pair] : pairs_) {
        try {
            if (pair.link && !pair.link->delivered()) peers.push_back(key.first);
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a peer that lacks something will say so
        }
    }
    return peers;
}

void ConnectionManager::stop() noexcept {
    stopped_ = true;
    for (const Key& key : unsettled_) pairs_.find(key)->second.attempt.reset();
}

void ConnectionManager::halt() noexcept {
    stop();
    for (const auto& [key, pair] : pairs_) {
        if (pair.link) pair.link->halt();
    }
}

}  // namespace comm
