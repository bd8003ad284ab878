// Tells the meter which call a communicator is in, and whom that waits for.
#include "lib/communicator/engine.hpp"

namespace comm {

void Engine::attach(segment::Ring& ring, std::span<const Place> places) {
    collectives_.attach(ring, places);
    control_.count_traffic("shm", [&ring] {
        ByteCounts traffic;
        for (const segment::Ring::Peer& peer : ring.peers()) {
            traffic.add(peer.counters());
            traffic.add(ring.counters_of_all());
        }
        return traffic;
    });
}

const Call* Engine::current_call() const {
    return collectives_.busy() ? &collectives_.running().call : p2p_.oldest_call();
}

// A large call may move for long without ever standing still.
void Engine::meter_if_large() {
    if (const Call* const call = current_call(); call != nullptr && is_large(*call)) meter_call(false);
}

// A call whose stream has not reached it is none yet: that is how a GPU is late.
void Engine::meter_call(bool held_up) {
    const Call* const call = current_call();
    Charging charging = Charging::never;
    if (collectives_.busy() || (call != nullptr && !in_background_) || (held_up && on_streams())) {
        charging = Charging::always;
    } else if (p2p_.waiting()) {
        charging = Charging::while_blocked;
    }
    const uint64_t number = collectives_.busy() ? recorder_.entered() : 0;
    meter_.enter(call != nullptr ? std::optional(Record{number, 0, call->signature}) : std::nullopt, charging);
}

// Messages in the background do not hold up a collective.
void Engine::meter_standstill(Duration so_far) {
    if (so_far < WaitMeter::shortest_wait) return meter_call(false);
    if (collectives_.busy()) {
        blockers_.clear();
        collectives_.blockers(blockers_);
    } else {
        blockers(false);
    }
    meter_call(!blockers_.empty());
    meter_.wait(blockers_);
}

void Engine::meter_move() {
    if (completed_.empty()) return meter_.end_wait();
    meter_.leave();
    meter_if_large();
}

}  // namespace comm
