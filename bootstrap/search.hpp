#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bootstrap/line.hpp"
#include "bootstrap/venue.hpp"
#include "lib/net/address.hpp"

namespace comm::meeting {

// Looks for a job's host at all the addresses and ports of a venue side by side. It only listens, and sends nothing.
class Search {
public:
    explicit Search(Venue venue) : venue_(std::move(venue)) {}

    // Dials wherever no connection is under way, and waits until `end` for a welcome to the job.
    // Throws if the host can no longer be expected.
    std::optional<Line> round(Time end);

    // From now on, looks only where the host was last found, and takes its absence as final.
    void settle();

    // What was found where, for messages.
    [[nodiscard]] std::string findings() const;
    [[nodiscard]] bool resolved() const { return !doors_.empty(); }
    [[nodiscard]] const Venue& venue() const { return venue_; }

private:
    struct Door {
        Address address;
        uint16_t port;
        std::optional<Line> line = {};
        Time dialled = {};
        std::string finding = {};  // of the last attempt that ended
        std::optional<Time> foreign_since = {};
    };

    void resolve();
    static void dial(Door& door);
    bool welcomes(Door& door) const;
    void check_hope() const;

    Venue venue_;
    std::vector<Door> doors_;
    size_t found_ = 0;  // the door of the latest welcome
    Time next_lookup_;
    std::string lookup_failure_;
};

// How long a port may still belong to the job before, which is ending.
constexpr Duration handover = std::chrono::seconds(3);

}  // namespace comm::meeting
