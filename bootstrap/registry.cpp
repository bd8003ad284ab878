#include "bootstrap/registry.hpp"

namespace comm::bootstrap {
namespace {

void check_agreement(const ClientHello& one, const ClientHello& other) {
    if (one.version != other.version || one.payload.size() != other.payload.size()) {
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

std::string name_of(const ClientHello& hello) { return fmt::format("rank {} ({})", hello.rank, hello.process); }

bool Registry::add(const ClientHello& hello) {
    if (!empty()) check_agreement(present_.begin()->second, hello);
    const auto [place, is_new] = present_.try_emplace(hello.rank, hello);
    if (place->second.nonce != hello.nonce) {
        throw Error(COMM_ERR_MISMATCH,
                    "rank {} is claimed twice, by ({}) and by ({}): give each process its own rank, and each job its "
                    "own port or COMM_JOB_ID",
                    hello.rank, place->second.process, hello.process);
    }
    timeout_ = std::min(timeout_, hello.timeout);
    return is_new;
}

std::string Registry::absence() const {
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
    for (const auto& client : present_) note_gap_before(client.first);
    note_gap_before(size());
    if (unlisted > 0) list += fmt::format(" and {} more", unlisted);
    const bool one = size() - std::ssize(present_) == 1;
    return fmt::format("{} {} of {} {} not come", one ? "rank" : "ranks", list, size(), one ? "has" : "have");
}

Message Registry::payloads() const {
    Writer all;
    for (const auto& client : present_) all.append(client.second.payload);
    return all.message();
}

}  // namespace comm::bootstrap
