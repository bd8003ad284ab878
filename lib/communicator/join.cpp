// A newcomer's side of a grow. It may withdraw at any moment, which to the members is as if it had died.
#include "lib/communicator/communicator.hpp"
#include "lib/join/client.hpp"
#include "lib/join/leader_watch.hpp"

namespace comm {

std::unique_ptr<Communicator> Communicator::join(const Settings& settings, const std::stop_token& cancelled) {
    const CallbackQueue::Waiting waiting;
    const Log log(settings.debug, "a newcomer");
    join::Client client(settings, cancelled);
    std::shared_ptr<join::Listener> listener;
    while (true) {
        const join::Placement place = client.await_placement();
        // No sooner, or it could take the port of the rank that it replaces, and hide that one's exit from a shrink.
        listener = join::Listener::open(settings, log);
        listener->accept_token(place.token);
        std::stop_source set_up;
        const std::stop_callback cancel_set_up(cancelled, [&] { set_up.request_stop(); });
        std::optional<join::LeaderWatch> watch;
        bool offered = false;
        // A failure of its own is no concern of the members, who go on waiting.
        const auto exchange = [&](Bytes mine, MutableBytes all, Duration /*timeout*/) {
            offered = load<PeerInfoEnvelope>(mine).status == COMM_OK;
            if (!offered) return;
            client.exchange(mine, all);
            watch.emplace(client.leader(), set_up);
        };
        try {
            std::unique_ptr<Communicator> grown = init(place.rank, place.size, exchange, settings, set_up.get_token(),
                                                       Lineage{place.members, {listener, place.token, true}});
            watch.reset();  // since the leader also hangs up once it is through the barrier
            const std::stop_callback on_cancel(cancelled, [&] { grown->break_off(); });
            grown->synchronize();  // which the members enter once they have committed the attempt
            return grown;
        } catch (const Error& error) {
            if (!offered || cancelled.stop_requested()) throw;
            log(LogLevel::info, "waiting for another attempt: {}", error.what());
        }
    }
}

}  // namespace comm
