#pragma once

#include <map>

#include "lib/core/control/control.hpp"
#include "lib/core/executor.hpp"
#include "lib/core/mailbox.hpp"
#include "lib/transport/loopback.hpp"

namespace comm {

// All of a rank's sends and receives, which progress side by side.
class PostOffice {
public:
    explicit PostOffice(Control& control) : control_(control) {}

    void post(Call& call);
    // Appends the calls that it completes, and says whether anything moved.
    bool advance(std::vector<Call*>& completed);
    // Appends every unfinished call, and forgets it.
    void abandon(std::vector<Call*>& calls);

    [[nodiscard]] bool busy() const { return !busy_.empty(); }
    void blockers(std::vector<Blocker>& blockers);
    // "recv(8 x int32 from rank 2) with tag 7", of the oldest call with one peer. Only while busy.
    [[nodiscard]] std::string activity() const;

private:
    Link* link_to(int peer);

    Control& control_;
    std::map<int, Mailbox> mailboxes_;
    std::vector<std::pair<int, Mailbox*>> busy_;
    std::optional<LoopbackLink> loopback_;
};

}  // namespace comm
