#pragma once

#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "lib/base/clock.hpp"

namespace comm {

// When each communicator next needs the control thread, so that a round costs nothing for those that do not.
// All but `request` needs the job's lock.
class Agenda {
public:
    void add(uint64_t communicator);
    void remove(uint64_t communicator) noexcept;
    // `Time::min()` is every round. A communicator that is not on the agenda is ignored.
    void set(uint64_t communicator, Time due) noexcept;
    void set_all(Time due) noexcept;
    // From any thread, with any lock: it is due in the next round.
    void request(uint64_t communicator) noexcept;

    // Each stays due until it is `set` again.
    [[nodiscard]] std::vector<uint64_t> due(Time now);
    [[nodiscard]] Time first_after(Time now) const;

private:
    void take_requests() noexcept;

    std::map<uint64_t, Time> times_;
    std::set<std::pair<Time, uint64_t>> in_order_;

    std::mutex mutex_;
    std::vector<uint64_t> requested_;  // at least as long as there are communicators
    size_t requests_ = 0;              // with more than fit, all are due, which costs no more than the requests did
};

}  // namespace comm
