#include "bootstrap/roll.hpp"

namespace comm::meeting {
namespace {

void check_agreement(const Greeting& one, const Greeting& other) {
    if (one.version != other.version || one.card.size() != other.card.size()) {
        throw Error(COMM_ERR_MISMATCH,
                    "{} and {} run different builds of libcomm (wire versions {} and {}): give every rank the same",
                    name_of(one), name_of(other), one.version, other.version);
    }
    if (one.size != other.size) {
        throw Error(COMM_ERR_MISMATCH, "the ranks disagree on their number: {} says {}, {} says {}", name_of(one),
                    one.size, name_of(other), other.size);
    }
}

}  // namespace

std::string name_of(const Greeting& greeting) { return fmt::format("rank {} ({})", greeting.rank, greeting.process); }

bool Roll::admit(const Greeting& greeting) {
    if (!empty()) check_agreement(present_.begin()->second, greeting);
    const auto [place, is_new] = present_.try_emplace(greeting.rank, greeting);
    if (place->second.visit != greeting.visit) {
        throw Error(COMM_ERR_MISMATCH,
                    "rank {} is claimed twice, by ({}) and by ({}): give each process its own rank, and each job its "
                    "own port or COMM_JOB_ID",
                    greeting.rank, place->second.process, greeting.process);
    }
    timeout_ = std::min(timeout_, greeting.timeout);
    return is_new;
}

std::string Roll::absence() const {
    constexpr size_t longest_list = 1000;
    std::string list;
    int unlisted = 0;
    int next = 0;
    const auto note_gap_before = [&](int rank) {
        if (list.size() > longest_list) {
            unlisted += rank - next;
        } else if (rank > next) {
            list += fmt::format("{}{}", list.empty() ? "" : ", ", next);
            if (rank > next + 1) list += fmt::format("{}{}", rank == next + 2 ? ", " : "-", rank - 1);
        }
        next = rank + 1;
    };
    for (const auto& guest : present_) note_gap_before(guest.first);
    note_gap_before(size());
    if (unlisted > 0) list += fmt::format(" and {} more", unlisted);
    const bool one = size() - std::ssize(present_) == 1;
    return fmt::format("{} {} of {} {} not come", one ? "rank" : "ranks", list, size(), one ? "has" : "have");
}

Message Roll::cards() const {
    Writer all;
    for (const auto& guest : present_) all.append(guest.second.card);
    return all.message();
}

}  // namespace comm::meeting
