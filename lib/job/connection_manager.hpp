#pragma once

#include <atomic>
#include <map>

#include "lib/job/comm_info.hpp"

namespace comm {

// Makes and owns a communicator's links. Either end may start one; both then go through the same stages, telling each
// other of each, and on a failure at either end both take the next transport. All but `find` needs the job's lock.
class ConnectionManager {
public:
    ConnectionManager(const CommInfo& info, const Doorbell& on_ready);

    // Whether anyone has asked for the link, and the link once it is made.
    struct Slot {
        std::atomic<Link*> link{nullptr};
        bool wanted = false;  // belongs to the thread that runs calls
    };
    [[nodiscard]] Slot& find(Lane lane, int peer) {
        return slots_[2 * static_cast<size_t>(peer) + static_cast<size_t>(lane)];
    }

    void want(Lane lane, int peer);
    // These two throw if a pair has no transport in common, and `on_setup` if the peer says that the last has failed.
    void on_setup(int peer, const LinkSetup& setup);
    void tick(Poller& poller);

    void halt() noexcept;
    [[nodiscard]] std::vector<int> undelivered() const;
    [[nodiscard]] const char* transport_to(int peer) const;

private:
    using Key = std::pair<int, Lane>;

    struct Attempt {
        uint8_t index = 0;
        std::unique_ptr<Handshake> handshake;
        std::unique_ptr<Link> link;
        std::optional<Time> proving_since;
        bool proven_by_peer = false;
        std::string reasons;  // why earlier transports failed
    };
    struct Made {
        std::unique_ptr<Link> link;
        const Transport* transport;
    };

    [[nodiscard]] std::vector<Transport*> common_transports(int peer) const;
    [[nodiscard]] std::string passed_over(int peer, const Transport* chosen) const;
    [[nodiscard]] Error no_link(comm_status_t status, int peer, const Attempt& attempt) const;
    void follow(const Key& key, Attempt& attempt, const LinkSetup& setup);
    void prepare(const Key& key, Attempt& attempt);
    bool prove(const Key& key, Attempt& attempt);
    template <class Action>
    void try_stage(const Key& key, Attempt& attempt, Action action);
    void give_up(const Key& key, Attempt& attempt, int failed_on, std::string_view reason) const;
    void send_stage(const Key& key, const Attempt& attempt, LinkSetup::Stage stage, Message detail = {}) const;

    const CommInfo& info_;
    const Doorbell& on_ready_;
    std::vector<Slot> slots_;
    std::map<Key, Attempt> attempts_;
    std::map<Key, Made> made_;
};

}  // namespace comm
