#pragma once

#include "lib/net/address.hpp"
#include "lib/net/connection.hpp"

namespace comm {

// Connects to several addresses and ports side by side, to find the one where the right process answers.
class Dialer {
public:
    struct Options {
        Message hello = {};                       // none if the other end speaks first
        Message answer;                           // the hello of the right process
        Duration head_start = {};                 // of each target over the next
        std::optional<Duration> keep_alive = {};  // also bounds the time to connect
    };
    struct Target {
        Address address;
        uint16_t port;
        Connection connection = {};  // while an attempt is under way
        bool connected = false;
        // How the last attempt failed, as an errno and in words. ECONNREFUSED proves that nothing listens there.
        int error = 0;
        std::string failure = {};
        std::optional<Time> foreign_since = {};  // since when the wrong libcomm process has answered every attempt
    };

    explicit Dialer(Options options) : options_(std::move(options)) {}

    void add(const Address& address, uint16_t port) { targets_.push_back({address, port}); }
    // Tries once more wherever no attempt is under way.
    void retry() { next_ = 0; }

    void watch(Poller& poller) const;
    // The target that has answered, whose connection the caller takes, or null. Throws if it cannot open a socket.
    Target* serve(const Poller& poller);
    [[nodiscard]] bool failed() const { return next_ == targets_.size() && idle(); }
    // Whether every target has been dialled, and an attempt has ended in a reset, which `retry` may get past.
    [[nodiscard]] bool was_reset() const;
    [[nodiscard]] const std::vector<Target>& targets() const { return targets_; }

private:
    [[nodiscard]] bool idle() const;
    void dial(Target& target) const;
    bool advance(Target& target) const;

    Options options_;
    std::vector<Target> targets_;
    size_t next_ = 0;  // the first target that has yet to be dialled
    Time next_due_;
};

}  // namespace comm
