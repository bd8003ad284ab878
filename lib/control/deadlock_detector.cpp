#include "lib/control/deadlock_detector.hpp"

#include "lib/base/per_process.hpp"
#include "lib/base/system.hpp"

namespace comm {
namespace {

using ProbeStage = Probe::Stage;

constexpr Duration shortest_deadlock = 1750ms;
constexpr Duration search_interval = 500ms;
constexpr Duration lap_interval = 150ms;
constexpr Duration longest_verification = 2s;
// The report goes round meanwhile, or a rank could exit on its error and be taken for the cause by the next.
constexpr Duration time_to_report = 200ms;
// So that a probe fits in a control message.
constexpr size_t most_hops = 16384;
constexpr size_t most_hops_described = 256;
constexpr size_t most_warnings_remembered = 64;

uint64_t bits_of(Time time) { return static_cast<uint64_t>(time.time_since_epoch().count()); }

// The same wherever the cycle is entered.
uint64_t digest_of_cycle(const Probe& probe) {
    uint64_t digest = 0;
    for (const Probe::Hop& hop : probe.hops) digest += hash(hop.text);
    return digest;
}

std::string describe_cycle(const Probe& probe) {
    std::string text;
    for (size_t i = 0; i < std::min(probe.hops.size(), most_hops_described); ++i) {
        text += (i == 0 ? "" : "; ") + probe.hops[i].text;
    }
    if (probe.hops.size() <= most_hops_described) return text;
    return fmt::format("{}; and {} more", text, probe.hops.size() - most_hops_described);
}

}  // namespace

struct DeadlockDetector::Process {
    // Only such a process searches, so a job that merely waits for a late rank sends little.
    [[nodiscard]] bool waited_for() const { return Clock::now() < waited_for_until; }

    // False if it was told the same lately.
    bool is_news(uint64_t digest) {
        if (Clock::now() >= next_forgetting) {
            seen_before = std::exchange(seen, {});
            next_forgetting = Clock::now() + longest_verification;
        }
        return !seen_before.contains(digest) && seen.insert(digest).second;
    }

    // How many of its communicators search in one interval. A search may cost the square of their number.
    [[nodiscard]] size_t most_searchers() const {
        constexpr size_t effort = 1 << 15;
        return std::max<size_t>(effort / (stalled.size() * stalled.size()), 1);
    }

    bool admits_searcher(Time now) {
        if (now >= next_turn) {
            next_turn = now + search_interval;
            searchers = 0;
        }
        return ++searchers <= most_searchers();
    }

    std::mutex mutex;
    std::set<DeadlockDetector*> stalled;
    uint64_t id = random_number();  // of the processes that search a cycle, only the highest gets round
    uint64_t searches = 0;
    size_t searchers = 0;  // that have asked in this turn
    Time next_turn;
    Time waited_for_until;  // for a call that it has not made
    std::set<uint64_t> seen;
    std::set<uint64_t> seen_before;
    Time next_forgetting;
};

DeadlockDetector::DeadlockDetector(const CommInfo& info, const FlightRecorder& recorder,
                                   const ConnectionManager& connections)
    : info_(info), recorder_(recorder), connections_(connections), process_(per_process<Process>()) {}

// The waits

void DeadlockDetector::publish(Standstill standstill) {
    const std::scoped_lock lock(process_.mutex);
    process_.stalled.insert(this);
    standstill_ = std::move(standstill);
    const auto awaited = [](const Wait& wait) { return wait.attention != Attention::none; };
    if (std::ranges::any_of(standstill_->waits, awaited)) info_.job->wake(info_.id);
}

void DeadlockDetector::withdraw() noexcept {
    const std::scoped_lock lock(process_.mutex);
    process_.stalled.erase(this);
    standstill_.reset();
    verification_.reset();
}

// It changes when the wait moves.
uint64_t DeadlockDetector::id_of(const Wait& wait) const {
    const uint64_t which =
        wait.need.lane == Lane::collectives ? ~wait.need.number : static_cast<uint64_t>(wait.peers.front());
    return mix(mix(mix(process_.id, reinterpret_cast<uintptr_t>(this)), bits_of(wait.since)), which);
}

const Wait* DeadlockDetector::find(uint64_t id) const {
    if (!standstill_) return nullptr;
    const auto found = std::ranges::find(standstill_->waits, id, [this](const Wait& wait) { return id_of(wait); });
    return found == standstill_->waits.end() ? nullptr : &*found;
}

const Wait* DeadlockDetector::find(Lane lane, int peer) const {
    if (!standstill_) return nullptr;
    const auto found = std::ranges::find_if(standstill_->waits, [&](const Wait& wait) {
        return wait.need.lane == lane && (lane == Lane::collectives || wait.peers.front() == peer);
    });
    return found == standstill_->waits.end() ? nullptr : &*found;
}

bool DeadlockDetector::is_old(const Wait& wait) const { return standstill_->polled - wait.since >= shortest_deadlock; }

// There are none while the peer may yet get what it needs without them. The threads are counted first, the calls in
// flight next and the link last, since each could change the one after it.
DeadlockDetector::Obstacles DeadlockDetector::obstacles_for(int peer, const Probe::Need& need) {
    const bool alone = !process_.stalled.empty() && !Request::any_callbacks() && program_has_one_thread();
    bool certain = standstill_ ? !standstill_->on_gpu : engine_state_ != nullptr && *engine_state_ == 0;
    const Wait* const own = find(need.lane, peer);
    if (own != nullptr && !is_old(*own)) return {};
    if (!need.needs_all) {
        const Backlog backlog = connections_.backlog(need.lane, peer, false);
        if (backlog == Backlog::moving || backlog == Backlog::refused) return {};
        certain &= backlog == Backlog::none;
    }

    Obstacles found{.state = own == nullptr ? 0 : id_of(*own),
                    .motion = standstill_ ? bits_of(standstill_->last_move) : 0};
    if (need.lane == Lane::messages) {
        if (own != nullptr && (own->need.sending || need.sending)) return {};  // each end reads while it waits
    } else if (own != nullptr) {
        // A peer that needs only part of this call could get it once any one of the ranks that it waits for has moved.
        certain &= need.needs_all || own->peers.size() == 1;
        if (own->need.number <= need.number) found.waits.push_back({this, own, certain});
        return found;
    } else {
        found.state = recorder_.entered();
        if (found.state >= need.number || recorder_.completed() < found.state) return {};
    }

    found.by_thread = true;
    for (DeadlockDetector* const owner : process_.stalled) {
        for (const Wait& wait : owner->standstill_->waits) {
            if (wait.attention == Attention::none || !owner->is_old(wait)) continue;
            const bool for_good = wait.attention == Attention::blocked && !owner->standstill_->on_gpu;
            found.waits.push_back({owner, &wait, certain && alone && for_good});
        }
    }
    return found;
}

// Probes that arrive

void DeadlockDetector::on_probe(int peer, Probe probe) {
    const std::scoped_lock lock(process_.mutex);
    receive(peer, std::move(probe));
}

void DeadlockDetector::receive(int peer, Probe probe) {
    if (probe.stage == ProbeStage::report) {
        for (DeadlockDetector* const owner : process_.stalled) {
            if (probe.position > 0 && owner->find(probe.hops[probe.position].wait) != nullptr) owner->report(probe);
        }
        return;
    }
    const Obstacles obstacles = obstacles_for(peer, probe.need);
    if (obstacles.by_thread) process_.waited_for_until = Clock::now() + 4 * search_interval;
    if (probe.stage == ProbeStage::search) extend(probe, obstacles);
    if (probe.stage > ProbeStage::search) verify(std::move(probe), obstacles);
}

void DeadlockDetector::extend(const Probe& probe, const Obstacles& obstacles) {
    for (const auto& [owner, wait, certain] : obstacles.waits) {
        const uint64_t id = owner->id_of(*wait);
        const bool still_certain = probe.certain && certain;
        const bool by_thread = probe.by_thread || obstacles.by_thread;
        const auto successor = [&] {
            Probe next = probe;
            next.certain = still_certain;
            next.by_thread = by_thread;
            return next;
        };
        if (id == probe.hops.front().wait && by_thread) {
            Probe next = successor();
            next.hops.front().state = obstacles.state;
            next.hops.front().motion = obstacles.motion;
            owner->begin_verification(std::move(next));
            continue;
        }
        const bool outranked =
            probe.origin < process_.id && process_.waited_for() && wait->attention != Attention::none;
        const bool passed = std::ranges::count(probe.hops, id, &Probe::Hop::wait) > 0;
        const uint64_t visit = mix(mix(probe.serial, id), (still_certain ? 1U : 0U) + (by_thread ? 2U : 0U));
        if (outranked || passed || probe.hops.size() >= most_hops || !process_.is_news(visit)) continue;
        Probe next = successor();
        next.position = static_cast<uint32_t>(next.hops.size());
        next.hops.push_back({.wait = id, .state = obstacles.state, .motion = obstacles.motion});
        owner->forward(std::move(next));
    }
}

void DeadlockDetector::verify(Probe probe, const Obstacles& obstacles) {
    Probe::Hop& hop = probe.hops[probe.position];
    const auto found =
        std::ranges::find(obstacles.waits, hop.wait, [](const Obstacle& one) { return one.owner->id_of(*one.wait); });
    if (found == obstacles.waits.end() || obstacles.state != hop.state) return;
    probe.certain &= found->certain && obstacles.motion == hop.motion;
    if (probe.stage == ProbeStage::mark) {
        hop.marked = Clock::now().time_since_epoch().count();
    } else {
        const Time marked{Duration(hop.marked)};
        if (found->owner->standstill_->polled <= marked || (standstill_ && standstill_->polled <= marked)) return;
    }
    probe.position == 0 ? found->owner->end_lap(std::move(probe)) : found->owner->forward(std::move(probe));
}

// A cycle through a wait of this communicator

void DeadlockDetector::begin_verification(Probe probe) {
    const Time now = Clock::now();
    const bool under_way =
        verification_ && now < verification_->expiry && (verification_->probe.certain || !probe.certain);
    if (under_way || verdict_ || (!probe.certain && warned_.contains(digest_of_cycle(probe)))) return;
    probe.stage = ProbeStage::mark;
    probe.position = 0;
    verification_ = {probe, now + longest_verification + std::ssize(probe.hops) * 5ms, Time::max()};
    forward(std::move(probe));
}

void DeadlockDetector::end_lap(Probe probe) {
    if (!verification_ || verification_->probe.serial != probe.serial || verification_->probe.stage != probe.stage)
        return;
    if (probe.stage == ProbeStage::mark) {
        probe.stage = ProbeStage::check;
        verification_->probe = std::move(probe);
        verification_->next_lap = Clock::now();  // and so after the next poll
        return;
    }
    verification_.reset();
    probe.stage = ProbeStage::report;
    report(std::move(probe));
}

void DeadlockDetector::report(Probe probe) {
    if (probe.certain && !verdict_) {
        verdict_ = Error(COMM_ERR_TIMEOUT, "deadlock: {}", describe_cycle(probe));
        break_at_ = Clock::now() + time_to_report;
        const Wait* const wait = find(probe.hops[probe.position].wait);
        if (wait != nullptr && wait->attention == Attention::blocked) share_verdict();
    } else if (!probe.certain && warned_.insert(digest_of_cycle(probe)).second) {
        if (warned_.size() > most_warnings_remembered) warned_ = {digest_of_cycle(probe)};
        info_.log(LogLevel::warn, "deadlock, unless another thread or a time limit ends it: {}", describe_cycle(probe));
    }
    forward(std::move(probe));
}

// All that a program's only thread is blocked for is one group, whose error could not return before its other calls.
void DeadlockDetector::share_verdict() {
    if (process_.stalled.size() < 2 || Request::any_callbacks() || !program_has_one_thread()) return;
    for (DeadlockDetector* const other : process_.stalled) {
        if (other->verdict_ || std::ranges::count(other->standstill_->waits, Attention::blocked, &Wait::attention) == 0)
            continue;
        other->verdict_ = verdict_;
        other->break_at_ = break_at_;
        other->info_.job->wake(other->info_.id);
    }
}

std::optional<Error> DeadlockDetector::verdict() const {
    const std::scoped_lock lock(process_.mutex);
    return verdict_;
}

// Probes that leave

// It may have come through another job, whose thread cannot take this one's lock.
void DeadlockDetector::forward(Probe probe) {
    outbox_.push_back(std::move(probe));
    info_.job->wake(info_.id);
}

Time DeadlockDetector::tick() {
    const std::scoped_lock lock(process_.mutex);
    const Time now = Clock::now();
    if (standstill_) begin_searches(now);
    if (verification_ && now >= verification_->expiry) verification_.reset();
    if (verification_ && standstill_->polled > verification_->next_lap) {
        verification_->next_lap = now + lap_interval;
        outbox_.push_back(verification_->probe);
    }
    for (const Probe& probe : std::exchange(outbox_, {})) send(probe);
    return break_at_;
}

void DeadlockDetector::begin_searches(Time now) {
    const bool far = process_.waited_for();
    if (now < next_search_ && (searched_far_ || !far)) return;
    const auto is_suspect = [this](const Wait& wait) { return wait.attention != Attention::none && is_old(wait); };
    if (std::ranges::none_of(standstill_->waits, is_suspect) || (far && !process_.admits_searcher(now))) return;
    const auto turns = static_cast<int>(far ? divide_up(process_.stalled.size(), process_.most_searchers()) : 1);
    next_search_ = standstill_->polled + turns * search_interval;
    searched_far_ = far;
    for (const Wait& wait : standstill_->waits) {
        if (!is_suspect(wait)) continue;
        outbox_.push_back({.stage = far ? ProbeStage::search : ProbeStage::notice,
                           .origin = process_.id,
                           .serial = mix(process_.id, ++process_.searches),
                           .hops = {{.wait = id_of(wait)}}});
    }
}

void DeadlockDetector::send(const Probe& probe) {
    const Probe::Hop& hop = probe.hops[probe.position];
    const Wait* const wait = find(hop.wait);
    if (wait == nullptr) return;
    for (const int peer : wait->peers) {
        if (probe.stage <= ProbeStage::search || hop.peer == static_cast<uint32_t>(peer)) send_to(peer, *wait, probe);
    }
}

void DeadlockDetector::send_to(int peer, const Wait& wait, Probe probe) {
    if (!wait.need.needs_all && probe.stage != ProbeStage::report) {
        const Backlog backlog = connections_.backlog(wait.need.lane, peer, wait.need.sending);
        if (backlog == Backlog::moving) return;
        probe.certain &= backlog != Backlog::unknown;
    }
    probe.need = wait.need;
    if (probe.stage > ProbeStage::search) {
        probe.position = static_cast<uint32_t>((probe.position + 1) % probe.hops.size());
    } else {
        probe.hops.back().peer = static_cast<uint32_t>(peer);
        if (probe.stage == ProbeStage::search && probe.hops.size() <= most_hops_described) {
            probe.hops.back().text =
                fmt::format("{} waits for {} in {}{}{}", info_.describe(info_.rank), info_.mention(peer), wait.activity,
                            info_.name.empty() ? "" : " on ", info_.name);
        }
    }
    peer == info_.rank ? receive(peer, std::move(probe)) : info_.send(peer, std::move(probe));
}

}  // namespace comm
