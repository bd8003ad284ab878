#pragma once

#include "bootstrap/cancellation.hpp"
#include "bootstrap/root_address.hpp"
#include "lib/net/dialer.hpp"

namespace comm::bootstrap {

// How long a port may still belong to the job before, which is ending.
constexpr Duration port_handover = std::chrono::seconds(3);

// Looks for a job's bootstrap server at all of a root's addresses and ports. It only reads, and sends nothing.
class RootFinder {
public:
    explicit RootFinder(RootAddress root);

    // Dials wherever no attempt is under way, and waits until `end` for the server's hello, else returns null.
    // Throws if the server can no longer be expected.
    Dialer::Target* find(Time end, const Cancellation& cancellation);

    // What was found where, for messages.
    [[nodiscard]] std::string findings() const;
    [[nodiscard]] bool resolved() const { return !dialer_.targets().empty(); }
    // Whether the names have resolved, and to nothing but addresses of this host.
    [[nodiscard]] bool names_this_host() const;

private:
    void resolve();
    void add(const Address& found);
    void check_still_expected() const;

    RootAddress root_;
    Dialer dialer_;
    Time next_lookup_;
    std::string lookup_failure_;
};

}  // namespace comm::bootstrap
