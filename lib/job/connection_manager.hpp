#pragma once

#include <atomic>
#include <map>
#include <set>

#include "lib/job/link_attempt.hpp"
#include "lib/transport/resumable_link.hpp"

namespace comm {

// Makes and owns a communicator's links, gives one a new path when its own fails, and moves it back when a better
// transport recovers. Either end may begin any of these. All but `find` needs the job's lock.
//
// Attempts are numbered by an *epoch*, and a higher one replaces a lower. The first is 0, a repair is even and an
// upgrade odd, so that of two begun at once the repair wins.
class ConnectionManager {
public:
    ConnectionManager(const CommInfo& info, Waker& waker);

    // Whether anyone has asked for the link, and the link once it is made.
    struct Slot {
        std::atomic<Link*> link{nullptr};
        bool wanted = false;  // belongs to the thread that runs calls
    };
    [[nodiscard]] Slot& find(Lane lane, int peer) {
        return slots_[2 * static_cast<size_t>(peer) + static_cast<size_t>(lane)];
    }

    void want(Lane lane, int peer);
    // These two throw if no transport is left for a pair.
    void on_setup(int peer, const LinkSetup& setup);
    Time tick(Poller& poller);  // returns from when it needs the next
    // The peer waits, perhaps for bytes that were lost with a path which nobody here is using.
    void check_links_to(int peer);
    void on_departure(int peer);

    // Ends all attempts. `halt` also revokes what the links may do with callers' buffers.
    void stop() noexcept;
    void halt() noexcept;
    // Also while calls run. `sending` says that the link's user has more for it.
    [[nodiscard]] Backlog backlog(Lane lane, int peer, bool sending) const;
    [[nodiscard]] bool has_link(int peer) const;
    [[nodiscard]] std::vector<int> undelivered() const;
    [[nodiscard]] const char* transport_to(int peer) const;
    // Adds to the job's totals.
    void draw_traffic() noexcept;
    // Appends the links that are being repaired, or make do with a later transport than the first that both ends have.
    void add_degraded(std::vector<RankStatus::DegradedLink>& links) const;

private:
    using Key = std::pair<int, Lane>;

    struct Pair {
        std::unique_ptr<Link> link;
        ResumableLink* resumable = nullptr;  // the same, while its path can be replaced
        ResumableLink* replaying = nullptr;  // the same, while the peer lacks what an earlier path lost
        const Transport* transport = nullptr;
        ByteCounts drawn;

        uint32_t epoch = 0;
        std::optional<LinkAttempt> attempt;
        bool suspended = false;  // for this attempt

        Time next_upgrade = Time::max();
        Duration upgrade_pause{};
    };

    [[nodiscard]] std::vector<Transport*> common_transports(int peer) const;
    [[nodiscard]] std::vector<Transport*> better_transports(int peer, const Transport* present) const;
    [[nodiscard]] std::string passed_over(int peer, const Transport* chosen) const;
    [[nodiscard]] Error no_link(const Key& key, const Pair& pair) const;

    void draw_traffic(Pair& pair) const noexcept;
    Pair& pair_of(const Key& key);
    void begin(const Key& key, Pair& pair, uint32_t epoch);
    void repair_if_failed(const Key& key, Pair& pair);
    void follow_transports();
    Time advance(const Key& key, Pair& pair);
    Time advance_attempt(const Key& key, Pair& pair);
    void hand_over(const Key& key, Pair& pair);
    void resume(const Key& key, Pair& pair, uint64_t peer_has);
    void end_attempt(const Key& key, Pair& pair) const;

    const CommInfo& info_;
    Waker& waker_;
    std::vector<Slot> slots_;
    std::map<Key, Pair> pairs_;
    std::set<Key> unsettled_;  // those with an attempt, a replay or an upgrade to come
    std::atomic<bool> path_failed_{false};
    Transport::Events seen_;
    bool stopped_ = false;
};

}  // namespace comm
