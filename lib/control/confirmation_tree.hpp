#pragma once

#include <span>
#include <vector>

#include "lib/base/clock.hpp"

namespace comm {

// What a rank knows of how far the others have made the same calls. The ranks form a binomial tree, whose edges are
// among the control connections that exist anyway, and each neighbour speaks for its branch: itself and all ranks that
// lie beyond it. Digests are compared along every edge, so when all branches have confirmed a call, all ranks agree.
class ConfirmationTree {
public:
    struct Branch {
        int neighbour;
        uint64_t confirmed = 0;  // the last call that all its ranks are known to have made as this one did
        uint64_t wanted = 0;     // the call that it waits for this rank's side to confirm, or 0
        Time next_relay = {};    // of another branch's question to it
    };

    ConfirmationTree(int rank, int size);

    [[nodiscard]] std::span<Branch> branches() { return branches_; }
    // Null if the peer is no neighbour in the tree.
    [[nodiscard]] Branch* find(int peer);
    // The neighbours, other than `except`, whose branches have yet to confirm call `number`.
    [[nodiscard]] std::vector<int> unconfirmed(uint64_t number, int except = -1) const;
    // The last call that all branches but that of `except` have confirmed.
    [[nodiscard]] uint64_t confirmed(int except) const;

private:
    std::vector<Branch> branches_;
};

}  // namespace comm
