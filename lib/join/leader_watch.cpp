#include "lib/join/leader_watch.hpp"

#include "lib/base/system.hpp"

namespace comm::join {
namespace {

// Says whether the socket was ready before the doorbell.
bool await_news(int socket, const Doorbell& ended) noexcept try {
    for (Poller poller;; poller.reset()) {
        poller.watch(ended.descriptor(), POLLIN);
        poller.watch(socket, POLLIN);
        poller.wait();
        if (poller.ready(ended.descriptor())) return false;
        if (poller.ready(socket)) return true;
    }
} catch (...) {
    return false;  // the set-up still has its timeout
}

}  // namespace

LeaderWatch::LeaderWatch(const Connection& leader, std::stop_source set_up)
    : thread_(start_thread("comm-join", [this, socket = leader.socket().get(), set_up = std::move(set_up)]() mutable {
          if (await_news(socket, ended_)) set_up.request_stop();
      })) {}

LeaderWatch::~LeaderWatch() {
    ended_.ring();
    thread_.join();
}

}  // namespace comm::join
