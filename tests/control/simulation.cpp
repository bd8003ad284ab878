#include "tests/control/simulation.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <stdexcept>
#include <utility>

namespace comm::simulation {
namespace {

using namespace std::chrono_literals;
using Kind = Event::Kind;

constexpr Time start = Time{} + 1h;
constexpr Time end = start + 1min;
constexpr int most_steps = 2'000'000;

bool has(uint64_t ranks, int rank) { return ((ranks >> rank) & 1) != 0; }

struct Node {
    ShrinkAgreement agreement;
    Result result{};
    Time next_tick = Time::max();
    bool wants_destroy = false;
    bool resets_next_vote = false;
    std::optional<Vote> tombstone{};
};

struct Partition {
    uint64_t side;
    uint64_t bridges;
    Time heals;
};

// One direction between two ranks.
struct Channel {
    Time last_arrival;
    bool truncated = false;  // by the sender's exit
};

class Simulation {
public:
    explicit Simulation(const Scenario& scenario) : scenario_(scenario), random_(scenario.seed) {
        for (int rank = 0; rank < scenario.size; ++rank) {
            nodes_.push_back({{rank, scenario.size, [this, rank](int to, const Vote& vote) { send(rank, to, vote); }}});
            nodes_.back().result.completed = 100 + static_cast<uint64_t>(random_.below(20));
        }
        for (const Event& event : scenario.events) {
            if (event.at_proposal_vote == 0) agenda_.emplace(start + event.at, [this, &event] { apply(event); });
        }
    }

    std::vector<Result> run() {
        for (int steps = 0; !agenda_.empty() && agenda_.begin()->first < end; ++steps) {
            if (steps == most_steps) throw std::runtime_error("the ranks send each other votes without end");
            const auto next = agenda_.extract(agenda_.begin());
            now_ = next.key();
            next.mapped()();
        }
        std::vector<Result> results;
        results.reserve(nodes_.size());
        for (const Node& one : nodes_) results.push_back(one.result);
        return results;
    }

private:
    Node& node(int rank) { return nodes_.at(static_cast<size_t>(rank)); }

    // Ranks

    void apply(const Event& event) {
        const int rank = event.rank;
        Node& target = node(rank);
        switch (event.kind) {
        case Kind::join:
            return step(rank, [this, &target] {
                target.result.joined = now_ - start;
                target.agreement.join(target.result.completed, scenario_.timeout, now_);
            });
        case Kind::abort: return step(rank, [&target] { target.agreement.abort(); });
        case Kind::destroy: return step(rank, [&target] { target.wants_destroy = true; });
        case Kind::exit: return kill(rank);
        case Kind::freeze: target.result.frozen = !target.result.exited; return;
        case Kind::reset: target.resets_next_vote = true; return;
        case Kind::partition: return partitions_.push_back({event.side, event.bridges, now_ + event.length});
        }
    }

    // Lets a rank act and then tick, as its control thread would. Never at once, since it may be inside `send` now.
    void step(int rank, std::function<void()> action) {
        agenda_.emplace(now_, [this, rank, action = std::move(action)] { step_now(rank, action); });
    }

    void step_now(int rank, const std::function<void()>& action) {
        Node& self = node(rank);
        if (!self.result.alive() || self.tombstone) return;
        action();
        const Time due = self.agreement.tick(now_);
        if (self.result.alive()) observe(self);
        if (self.wants_destroy && !self.agreement.running()) destroy(rank);
        if (due >= self.next_tick) return;
        self.next_tick = due;
        agenda_.emplace(due, [this, rank] { step_now(rank, [this, rank] { node(rank).next_tick = Time::max(); }); });
    }

    void observe(Node& self) const {
        Result& result = self.result;
        if (self.agreement.running()) return;
        const Vote vote = self.agreement.tombstone();
        const bool decided = vote.state == Vote::State::decided;
        if (decided && (result.decisions.empty() || !same(result.decisions.back(), vote.proposal))) {
            result.decisions.push_back(vote.proposal);
        }
        if (!result.joined || result.ended) return;
        result.ended = now_ - start;
        try {
            result.goes_on = !self.agreement.outcome("this rank").ranks.empty();
        } catch (const Error&) {
            result.goes_on = false;
        }
    }

    // Only a rank's neighbours are told unasked.
    void destroy(int rank) {
        const Vote tombstone = node(rank).agreement.tombstone();
        node(rank).tombstone = tombstone;
        for (int peer = 0; peer < scenario_.size; ++peer) {
            if (peer != rank && random_.percent(50)) send(rank, peer, tombstone);
        }
    }

    void kill(int rank) {
        if (!node(rank).result.alive()) return;
        node(rank).result.exited = true;
        for (int peer = 0; peer < scenario_.size; ++peer) {
            if (peer != rank) disconnect(rank, peer, false);
        }
    }

    // The network

    void transmit(int from, int to, std::function<void()> arrive) {
        Time arrival = now_;
        for (const auto& [side, bridges, heals] : partitions_) {
            if (has(side, from) != has(side, to) && !has(bridges, from) && !has(bridges, to))
                arrival = std::max(arrival, heals);
        }
        // Most votes are quick, so that a slow one is overtaken by whole exchanges between other ranks.
        const Duration longest = scenario_.network.longest_delay;
        arrival += 10us + random_.up_to(random_.percent(25) ? longest : longest / 20);
        Channel& channel = channels_[{from, to}];
        if (!scenario_.network.reorders) arrival = std::max(arrival, channel.last_arrival);
        channel.last_arrival = arrival;
        agenda_.emplace(arrival, std::move(arrive));
    }

    void disconnect(int from, int to, bool refused) {
        transmit(from, to, [=, this] { step_now(to, [&] { node(to).agreement.on_disconnect(from, refused); }); });
    }

    void send(int from, int to, const Vote& vote) {
        if (!vote.proposal.ranks.empty()) {
            ++proposal_votes_;
            for (const Event& event : scenario_.events) {
                if (event.at_proposal_vote == proposal_votes_) apply(event);
            }
        }
        const Network& network = scenario_.network;
        if (!node(from).result.alive() || random_.percent(network.silent_loss_percent)) return;
        if (std::exchange(node(from).resets_next_vote, false) || random_.percent(network.reset_percent)) {
            disconnect(from, to, false);
            return disconnect(to, from, false);
        }
        const int copies = random_.percent(network.duplicate_percent) ? 2 : 1;
        for (int copy = 0; copy < copies; ++copy) transmit(from, to, [=, this] { deliver(from, to, vote); });
    }

    void deliver(int from, int to, const Vote& vote) {
        // A process that exits with unread data resets its connections, which discards what it has yet to transmit.
        Channel& channel = channels_[{from, to}];
        channel.truncated |= node(from).result.exited && random_.percent(30);
        if (channel.truncated) return;
        Node& receiver = node(to);
        if (receiver.result.exited) return disconnect(to, from, true);
        if (receiver.tombstone && vote.wants_reply) return send(to, from, *receiver.tombstone);
        step_now(to, [&] { receiver.agreement.on_vote(from, vote, now_); });
    }

    const Scenario& scenario_;
    Random random_;
    Time now_ = start;
    std::multimap<Time, std::function<void()>> agenda_;  // keeps the order of those that are due together
    std::vector<Node> nodes_;
    std::map<std::pair<int, int>, Channel> channels_;
    std::vector<Partition> partitions_;
    int proposal_votes_ = 0;
};

}  // namespace

std::vector<Result> run(const Scenario& scenario) { return Simulation(scenario).run(); }

}  // namespace comm::simulation
