#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "lib/base/error.hpp"
#include "lib/base/system.hpp"
#include "lib/memory/mapping.hpp"
#include "lib/net/local_socket.hpp"

namespace comm::segment {

// A datagram socket that any process of the host can reach by its name.
struct NamedSocket {
    uint64_t name = random_number();
    Descriptor socket = bind_datagrams(name);
};

// How the ranks of a host hand each other descriptors and end each other's sleep, with a few sockets for a process,
// however many peers and communicators it has. Names are public, so a notice counts only with a secret key.
// Any thread may call it.
class Inbox {
public:
    struct Address {
        uint64_t name = 0;
        uint64_t key = 0;
    };

    // Where the segment's file is to be sent, and that file if it has come.
    [[nodiscard]] Address address() const { return {own_.name, key_}; }
    Descriptor take_file();

    // Where the regions of one communicator's peers are to be sent, until it is closed.
    Address open();
    void close(const Address& address) noexcept;
    // Throws unless the region has come.
    std::shared_ptr<const Mapping> region(const Address& address, uint64_t id);
    void drain();

    // False if the receiver has too many notices unread, or is gone.
    [[nodiscard]] bool send(const Address& to, Notice::Kind kind, uint64_t region = 0,
                            const Descriptor& file = {}) const;

    // A sleeper borrows a doorbell, by moving it to its own list.
    using Doorbells = std::list<NamedSocket>;
    void lend(Doorbells& to);
    void take_back(Doorbells& from) noexcept;
    void ring(uint64_t doorbell) const noexcept;

private:
    using Regions = std::map<uint64_t, std::shared_ptr<const Mapping>>;

    void drain_locked();
    void file_away(Received& received);

    NamedSocket own_;
    uint64_t key_ = random_number();
    std::mutex mutex_;
    Descriptor file_;
    std::map<uint64_t, Regions> regions_;  // by key
    std::optional<Error> last_failure_;    // to take a descriptor
    Doorbells free_doorbells_{1};
};

}  // namespace comm::segment
