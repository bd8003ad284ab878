#include "lib/job/control_mesh.hpp"

namespace comm {
namespace {

// Redials that follow each other within this time are spaced out, by pauses that double.
constexpr Duration short_lived = 1s;
constexpr Duration longest_pause = 100ms;

// The parts of the keep-alive limit that a redial may take.
constexpr Duration shortest_redial(Duration keep_alive) { return keep_alive / 50; }
constexpr Duration longest_redial(Duration keep_alive) { return keep_alive / 5; }

}  // namespace

void ControlMesh::connect(int member) {
    if (disconnected_) return;
    if (!std::exchange(peers_[member].active, true)) connector_.dial(member, Connector::control_key);
}

void ControlMesh::send(int member, const ControlMessage& message) {
    if (disconnected_) return;
    connect(member);
    peers_[member].channel.send(message);
}

void ControlMesh::send_to_connected(const ControlMessage& message) {
    for (auto& [member, peer] : peers_) {
        if (peer.active) peer.channel.send(message);
    }
}

bool ControlMesh::flushed(int member) const {
    const auto found = peers_.find(member);
    return found == peers_.end() || found->second.channel.flushed();
}

std::vector<int> ControlMesh::members(State state) const {
    std::vector<int> members;
    for (const auto& [member, peer] : peers_) {
        if (peer.active == (state == State::connected)) members.push_back(member);
    }
    return members;
}

void ControlMesh::watch(Poller& poller) const {
    for (const auto& [member, peer] : peers_) {
        peer.channel.watch(poller);
        if (peer.outage && !peer.channel.connected()) poller.wake_by(peer.redial_at.value_or(peer.outage->deadline));
    }
}

void ControlMesh::serve(const Poller& poller, const OnMessage& on_message, const OnLoss& on_loss) {
    take_results();
    for (auto& [member, peer] : peers_) {
        if (!peer.active) continue;
        ControlChannel::Arrivals arrivals = peer.channel.receive(poller);
        const std::optional<Loss> loss = follow(member, peer, arrivals);
        for (ControlMessage& message : arrivals.messages) on_message(member, std::move(message));
        if (!loss) continue;
        drop(member, peer);
        on_loss(member, *loss);
    }
}

void ControlMesh::take_results() {
    while (std::optional<Connector::Result> result = connector_.take(Connector::control_key)) {
        Peer& peer = peers_[result->peer];
        if (!result->connection) {
            peer.failure = {result->failure, result->refused};
            continue;
        }
        peer.active = true;
        peer.redial_at.reset();
        peer.channel.add(std::move(result->connection));
        if (closing_) peer.channel.say_goodbye();
    }
}

// Acts on what has become of the member's connections, and returns its loss if they show that.
std::optional<Loss> ControlMesh::follow(int member, Peer& peer, const ControlChannel::Arrivals& arrivals) {
    if (arrivals.out_of_memory) return Loss{"it ran out of memory", true};
    if (arrivals.goodbye) return Loss{"the connection closed", true};
    if (arrivals.garbled) return Loss{arrivals.failure, false};
    if (arrivals.heard && peer.outage) {
        log_(LogLevel::info, "the control connection to rank {} is back ({})", member, peer.outage->cause);
        peer.outage.reset();
    }
    // An older connection to a host that has vanished would take the whole limit once more, now that it has data.
    if (arrivals.silence >= keep_alive_ - shortest_redial(keep_alive_)) peer.channel.disconnect();
    if (peer.channel.connected()) return {};
    if (!arrivals.failure.empty()) plan_redial(peer, arrivals);
    return await_connection(member, peer);
}

// The time for which the host has been silent counts towards the keep-alive limit.
void ControlMesh::plan_redial(Peer& peer, const ControlChannel::Arrivals& arrivals) const {
    const Time now = Clock::now();
    const Duration allowed =
        std::clamp(keep_alive_ - arrivals.silence, shortest_redial(keep_alive_), longest_redial(keep_alive_));
    if (!peer.outage) peer.outage = {arrivals.failure, now + allowed};
    const bool again = Stopwatch::now() - peer.last_redial < short_lived;
    peer.pause = again ? std::clamp<Duration>(2 * peer.pause, 1ms, longest_pause) : Duration::zero();
    peer.redial_at = now + peer.pause;
    peer.failure.reset();
}

std::optional<Loss> ControlMesh::await_connection(int member, Peer& peer) {
    const Time now = Clock::now();
    if (peer.redial_at && now >= *peer.redial_at) {
        peer.redial_at.reset();
        peer.last_redial = Stopwatch::now();
        connector_.dial(member, Connector::control_key);
    }
    const bool overdue = peer.outage && now >= peer.outage->deadline;
    if (!overdue && (peer.redial_at || connector_.connecting(member, Connector::control_key))) return {};
    Loss loss = peer.failure.value_or(Loss{"no new connection got an answer", false});
    if (peer.outage) loss.reason = fmt::format("{}, and then {}", peer.outage->cause, loss.reason);
    return loss;
}

void ControlMesh::drop(int member, Peer& peer) {
    connector_.forget(Connector::control_key, member);
    peer.channel.abandon();
    peer = {.channel = std::move(peer.channel)};
}

void ControlMesh::disconnect() noexcept {
    disconnected_ = true;
    connector_.close();
    for (auto& [member, peer] : peers_) {
        peer.channel.say_out_of_memory();
        peer.channel.abandon();
        peer.active = false;
    }
}

void ControlMesh::close(Time deadline) noexcept {
    try {
        closing_ = true;
        for (auto& [member, peer] : peers_) {
            peer.channel.say_goodbye();
            if (!peer.channel.connected() && peer.channel.unacknowledged() == 0) drop(member, peer);
        }
        const auto active = [](const auto& one) { return one.second.active; };
        const auto ignore = [](int /*member*/, const auto& /*news*/) {};
        for (Poller poller; std::ranges::any_of(peers_, active) && Clock::now() < deadline; poller.reset()) {
            poller.wake_by(deadline);
            connector_.watch(poller);
            watch(poller);
            poller.wait();
            connector_.serve(poller);
            serve(poller, ignore, ignore);
        }
    } catch (...) {  // NOLINT(bugprone-empty-catch): a process that cannot wait closes at once
    }
}

}  // namespace comm
