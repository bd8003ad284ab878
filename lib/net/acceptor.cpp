#include "lib/net/acceptor.hpp"

#include "lib/net/socket.hpp"

namespace comm {

void Acceptor::watch(Poller& poller, size_t limit) {
    for (const Pending& one : pending_) one.connection.watch(poller);
    room_ = limit - std::min(limit, pending_.size());
    if (room_ == 0 && pending_.empty()) return;
    const Time resume = room_ > 0 ? paused_until_ : pending_.front().expiry;
    if (Clock::now() < resume) return poller.wake_by(resume);
    poller.watch(listener_.get(), POLLIN);
}

void Acceptor::serve(const Poller& poller, const Identify& identify) {
    const size_t ended =
        std::erase_if(pending_, [&](Pending& one) { return one.connection.ready(poller) && identify(one.connection); });
    if (!poller.ready(listener_.get())) return;
    if (room_ == 0 && ended == 0) drop_expired();  // which makes room for the next round
    try {
        for (; room_ > 0; --room_) {
            Connection connection(accept_from(listener_));
            if (!connection) return;
            if (hello_) connection.send(hello_);
            pending_.push_back({std::move(connection), Clock::now() + grace_});
        }
    } catch (const Error&) {
        if (drop_expired()) return;
        paused_until_ = Clock::now() + std::chrono::milliseconds(100);
        throw;
    }
}

bool Acceptor::drop_expired() {
    if (pending_.empty() || Clock::now() < pending_.front().expiry) return false;
    pending_.pop_front();
    return true;
}

}  // namespace comm
