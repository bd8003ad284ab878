#pragma once

#include <map>
#include <set>

#include "lib/base/log.hpp"
#include "lib/base/settings.hpp"
#include "lib/net/acceptor.hpp"
#include "lib/net/dialer.hpp"

namespace comm {

// The first message each way on every connection between two processes of a job.
struct PeerHello {
    uint64_t version = wire_version;
    uint64_t token = 0;
    uint64_t key = 0;
    uint32_t from = 0;
    uint32_t to = 0;

    [[nodiscard]] Message encode() const { return begin_hello().put(*this).message(); }
    // What the other end answers: not an echo, so that only a process of the job can give it.
    [[nodiscard]] PeerHello answer() const;
    // Why process `self` of a job of `size` must refuse this hello, or null if it need not.
    [[nodiscard]] const char* fault(uint64_t job_token, int self, size_t size) const;
};

// Makes TCP connections between a job's processes, through one port each. The dialling end sends a hello to each of
// the peer's addresses, and confirms the first connection that brings the right answer. Once the peer has acknowledged
// that, both ends take the connection by a key that they have agreed on. A dial that is reset before then starts over,
// a few times. One thread at a time uses it.
class Connector {
public:
    // The key of every control connection. These also notice a peer's host that has vanished.
    static constexpr uint64_t control_key = 0;

    struct Result {
        int peer;
        Connection connection;  // empty if this end's dial failed
        std::string failure = {};
        bool refused = false;  // nothing listens at the peer's port any more, so it has exited
    };

    Connector(const Settings& settings, const Log& log);

    [[nodiscard]] uint16_t port() const;
    void identify_as(int self, uint64_t token);
    // Peers are numbered in the order of these calls. `local` ones share this process's loopback interface.
    void add_peer(std::span<const Address> addresses, uint16_t port, bool local);

    // Only the results with `control_key`, or with a key that is dialled or expected, are kept.
    void dial(int peer, uint64_t key);
    void expect(uint64_t key) { expected_.insert(key); }
    // The oldest result of a dial with that key, by either end. Keys other than `control_key` keep only their latest.
    std::optional<Result> take(uint64_t key);
    // Drops the dials and results with that key, of one peer or of all. A dial that the peer makes afterwards is still
    // answered, and then closed.
    void forget(uint64_t key, std::optional<int> peer = {});
    // Whether a result with that peer and key may be on its way.
    [[nodiscard]] bool connecting(int peer, uint64_t key) const;

    void watch(Poller& poller);
    // Throws if this process is out of descriptors.
    void serve(const Poller& poller);
    // Drops every dial and closes the port. Only `forget` may follow.
    void close() noexcept;

private:
    struct PeerAddress {
        std::vector<Address> candidates;  // after a success, only the one that led there
        uint16_t port;
        std::optional<Address> source = {};  // of the peer's latest dial, and so an address of its own host
    };
    struct Outgoing {
        int peer;
        uint64_t key;
        Dialer dialer;
        Connection confirmed = {};  // until the peer acknowledges the confirmation
        int resets = 0;
        std::optional<Time> retry_at = {};
    };
    // Answered, and not yet confirmed.
    struct Incoming {
        int peer;
        uint64_t key;
        Connection connection;
    };

    [[nodiscard]] Dialer dialer_for(int peer, uint64_t key) const;
    [[nodiscard]] bool refused_by_its_host(const Outgoing& dial) const;
    void keep(uint64_t key, Result result);

    // Each says whether it is done with its argument.
    bool advance(Outgoing& dial, const Poller& poller);
    bool read_acknowledgement(Outgoing& dial);
    bool read_hello(Connection& connection);
    bool read_confirmation(Incoming& incoming);

    const Log& log_;
    Duration keep_alive_;
    Acceptor acceptor_;
    std::vector<Address> own_addresses_;
    int self_ = 0;
    uint64_t token_ = 0;
    std::vector<PeerAddress> peers_;
    std::list<Outgoing> outgoing_;
    std::list<Incoming> incoming_;
    std::set<uint64_t> expected_;
    std::multimap<uint64_t, Result> results_;
};

}  // namespace comm
