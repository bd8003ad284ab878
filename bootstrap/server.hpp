#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "bootstrap/distributor.hpp"
#include "bootstrap/registry.hpp"
#include "lib/net/acceptor.hpp"
#include "lib/net/interfaces.hpp"

namespace comm::bootstrap {

// Serves one allgather on a thread: it takes each rank's payload, and gives every rank the table of them all or the
// same failure. It keeps as many clients connected as it can spare descriptors for, and asks the rest to retry, so the
// number of ranks is not bound by the descriptor limit.
class BootstrapServer {
public:
    // For `rank`, on the first free port. Null if another process of this host serves this very job; throws
    // COMM_ERR_SYSTEM if every port is taken.
    static std::unique_ptr<BootstrapServer> start(std::span<const uint16_t> ports, uint64_t job, int rank);
    // Nobody waits for this one. It listens until the first rank comes, however long that takes.
    static void start_detached(Descriptor listener, uint64_t job);

    // `owner` is what messages call this process.
    BootstrapServer(Descriptor listener, uint64_t job, std::string_view owner);
    // Fails the allgather unless its result is decided, and waits until the ranks have been told.
    ~BootstrapServer();

    // Gives the cause that the ranks are then told.
    void set_owners_failure(const Error& cause);

    [[nodiscard]] uint16_t port() const { return port_; }
    // Whether a rank has ever come.
    [[nodiscard]] bool has_clients() const { return has_clients_; }

private:
    struct Client {
        Connection connection;
        ClientHello hello;
        bool closing = false;  // its last message is sent or queued
    };

    void run() noexcept;
    void step();
    bool identify(Connection& connection);
    void admit(Client& client);
    bool serve(Client& client);
    void check_timers();
    void succeed();
    void distribute(const Poller& poller);
    void fail(const Error& error);
    void fail_with_owner(comm_status_t status, const Error& cause);
    void decide(Connection::Shared result, Duration linger);
    void send_result(Client& client);
    [[nodiscard]] size_t identified() const {
        return clients_.size() + (distributor_ ? distributor_->connections() : 0);
    }
    [[nodiscard]] size_t connections() const { return identified() + acceptor_->unidentified(); }
    [[nodiscard]] bool all_told() const { return std::ssize(told_) >= largest_size_; }
    [[nodiscard]] bool finished() const;

    uint64_t job_;
    std::string owner_;
    uint16_t port_;
    std::vector<Address> own_addresses_ = own_addresses();
    Descriptor job_lock_;
    std::optional<Acceptor> acceptor_;
    std::list<Client> clients_;
    size_t capacity_ = 1;  // in connections
    size_t waiting_ = 0;   // clients that stay connected until the result
    Registry registry_;
    int largest_size_ = 0;
    Time progress_;  // when the last new rank came, or after the result when the last took some of it
    Time last_heartbeat_;
    Connection::Shared result_;
    std::optional<Distributor> distributor_;  // takes over the clients' connections if the table is large
    Duration linger_{};
    std::set<int> told_;  // the ranks that were sent the result, or left to the distributor
    std::atomic<bool> has_clients_ = false;
    std::mutex mutex_;
    Error owners_failure_ = Error::literal(COMM_ERR_PEER_LOST, "it left");  // under the mutex
    Doorbell stop_;
    std::thread thread_;
};

}  // namespace comm::bootstrap
