#include "lib/net/dialer.hpp"

#include <system_error>

#include "lib/net/socket.hpp"

namespace comm {
namespace {

// Returns false, for the caller to pass on.
bool end_attempt(Dialer::Target& target, int error, const char* words = nullptr) {
    target = {.address = target.address,
              .port = target.port,
              .error = error,
              .failure = words != nullptr ? words : std::generic_category().message(error)};
    return false;
}

}  // namespace

bool Dialer::idle() const {
    return std::ranges::none_of(targets_, [](const Target& target) { return static_cast<bool>(target.connection); });
}

bool Dialer::was_reset() const {
    return next_ == targets_.size() && std::ranges::any_of(targets_, [](const Target& target) {
               const int error = target.error;
               return !target.connection && (error == ECONNRESET || error == ECONNABORTED || error == EPIPE);
           });
}

void Dialer::watch(Poller& poller) const {
    if (next_ < targets_.size()) poller.wake_by(next_due_);
    for (const Target& target : targets_) {
        poller.watch(target.connection.socket().get(), target.connected ? POLLIN : POLLOUT);
    }
}

Dialer::Target* Dialer::serve(const Poller& poller) {
    for (Target& target : targets_) {
        if (target.connection.ready(poller) && advance(target)) return &target;
    }
    // Last, since a new socket may get a number that the poller has as ready.
    while (next_ < targets_.size() && (idle() || Clock::now() >= next_due_)) {
        next_due_ = Clock::now() + options_.head_start;
        if (Target& target = targets_[next_++]; !target.connection) dial(target);
    }
    return nullptr;
}

void Dialer::dial(Target& target) const {
    target.connection = Connection(connect_to(target.address, target.port));
    if (!target.connection) {
        end_attempt(target, errno);
    } else if (options_.keep_alive) {
        keep_alive(target.connection.socket(), *options_.keep_alive);
    }
}

// Says whether the right process has answered.
bool Dialer::advance(Target& target) const {
    if (!std::exchange(target.connected, true)) {
        if (const int error = finish_connect(target.connection.socket())) return end_attempt(target, error);
        if (!options_.hello.empty()) target.connection.send(options_.hello);
    }
    try {
        const std::optional<Message> answer = target.connection.receive(options_.answer.size());
        if (!answer || *answer == options_.answer) return answer.has_value();
        open_hello(*answer);
    } catch (const Error& error) {
        return end_attempt(target, ECONNRESET, error.what());
    }
    const Time since = target.foreign_since.value_or(Clock::now());
    end_attempt(target, ECONNRESET);
    target.foreign_since = since;
    return false;
}

}  // namespace comm
