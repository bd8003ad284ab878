#include "lib/control/confirmation_tree.hpp"

namespace comm {

// A rank's parent lacks its lowest set bit, and each child has one lower bit more.
ConfirmationTree::ConfirmationTree(int rank, int size) {
    if (rank > 0) branches_.push_back({rank & (rank - 1)});
    for (int bit = 1; (rank & bit) == 0 && rank + bit < size; bit *= 2) branches_.push_back({rank + bit});
}

ConfirmationTree::Branch* ConfirmationTree::find(int peer) {
    const auto found = std::ranges::find(branches_, peer, &Branch::neighbour);
    return found == branches_.end() ? nullptr : &*found;
}

std::vector<int> ConfirmationTree::unconfirmed(uint64_t number, int except) const {
    std::vector<int> neighbours;
    for (const Branch& branch : branches_) {
        if (branch.neighbour != except && branch.confirmed < number) neighbours.push_back(branch.neighbour);
    }
    return neighbours;
}

uint64_t ConfirmationTree::confirmed(int except) const {
    uint64_t least = UINT64_MAX;
    for (const Branch& branch : branches_) {
        if (branch.neighbour != except) least = std::min(least, branch.confirmed);
    }
    return least;
}

}  // namespace comm
