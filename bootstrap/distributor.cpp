#include "bootstrap/distributor.hpp"

#include "lib/net/socket.hpp"

namespace comm::bootstrap {
namespace {

// More than one, so that a slow rank holds up few others, and a network that allows no relaying shows in one round.
constexpr size_t seeds = 4;
constexpr Duration shortest_patience = 2s;
constexpr double slowest_bytes_per_second = 10e6;

template <class T>
T take_first(std::list<T>& list) {
    T first = std::move(list.front());
    list.pop_front();
    return first;
}

// A socket that is closed earlier would answer a late receipt with a reset, and drop the rest of the table.
bool delivered(Connection& rank, const Poller& poller) {
    try {
        if (rank.ready(poller)) rank.receive(sizeof(RelayAddress));
        return rank.flushed() && unacknowledged_bytes(rank.socket()) == 0;
    } catch (const Error&) {
        return true;
    }
}

}  // namespace

Distributor::Distributor(Bytes table, Connection::Shared success, size_t most_relays)
    : success_(std::move(success)),
      seed_(Connection::share(encode(Reply{.kind = Reply::Kind::seed, .payloads = table}))),
      most_relays_(most_relays),
      patience_(shortest_patience + from_seconds(static_cast<double>(table.size()) / slowest_bytes_per_second)) {}

void Distributor::add(Connection rank, bool local) { (local ? local_ : waiting_).push_back(std::move(rank)); }

void Distributor::send_to_waiting(const Connection::Shared& message) {
    for (Connection& rank : waiting_) rank.send(message);
    for (Connection& rank : local_) rank.send(message);
}

void Distributor::dismiss_relays() {
    if (waiting_.empty() && transfers_.empty()) idle_.clear();
}

// The death of a waiting rank or of a relay shows when its turn comes.
void Distributor::watch(Poller& poller) const {
    for (const Transfer& transfer : transfers_) transfer.rank.watch(poller);
    for (const Connection& rank : closing_) rank.watch(poller);
}

bool Distributor::serve(const Poller& poller) {
    bool moved = std::ranges::any_of(closing_, [&](const Connection& rank) { return rank.ready(poller); });
    closing_.remove_if([&](Connection& rank) { return delivered(rank, poller); });
    moved |= transfers_.remove_if([&](Transfer& transfer) { return advance(transfer, poller); }) > 0;
    start_transfers();
    while (!local_.empty() && waiting_.empty() && transfers_.empty()) send_directly(take_first(local_));
    return moved;
}

// Says whether the transfer is over. A relay that has failed is not used again.
bool Distributor::advance(Transfer& transfer, const Poller& poller) {
    std::optional<RelayAddress> receipt;
    try {
        if (transfer.rank.ready(poller)) {
            if (const auto message = transfer.rank.receive(sizeof(RelayAddress)))
                receipt = Reader(*message).get<RelayAddress>();
        }
    } catch (const Error&) {
        // The rank cannot relay, or has died, for which the others name it as soon as they have the table.
        if (transfer.relay) idle_.push_back(std::move(*transfer.relay));
        return true;
    }
    if (!receipt && Clock::now() < transfer.deadline) return false;
    if (receipt && receipt->port != 0) {
        idle_.push_back({std::move(transfer.rank), *receipt});
        if (transfer.relay) {
            idle_.push_back(std::move(*transfer.relay));
            ++relayed_;
        }
    } else if (transfer.relay) {
        ++failed_;
        send_directly(std::move(transfer.rank));
    } else {
        closing_.push_back(std::move(transfer.rank));
    }
    return true;
}

void Distributor::start_transfers() {
    // Relays whose ranks cannot reach each other only cost time.
    const bool in_vain = failed_ >= std::min(seeds, most_relays_) && failed_ > relayed_;
    while (in_vain && !waiting_.empty()) send_directly(take_first(waiting_));

    while (!idle_.empty() && sources() > most_relays_) idle_.pop_front();
    while (!waiting_.empty() && (!idle_.empty() || sources() < std::min(seeds, most_relays_))) {
        Transfer& transfer = transfers_.emplace_back(Transfer{take_first(waiting_), {}, Clock::now() + patience_});
        if (idle_.empty()) {
            transfer.rank.send(seed_);
        } else {
            transfer.relay = take_first(idle_);
            transfer.rank.send(
                encode(Reply{.kind = Reply::Kind::fetch, .payloads = bytes_of(transfer.relay->address)}));
        }
    }
}

void Distributor::send_directly(Connection rank) { closing_.emplace_back(std::move(rank)).send(success_); }

size_t Distributor::connections() const {
    const auto busy_relays =
        std::ranges::count_if(transfers_, [](const Transfer& one) { return one.relay.has_value(); });
    return waiting_.size() + local_.size() + transfers_.size() + static_cast<size_t>(busy_relays) + idle_.size() +
           closing_.size();
}

}  // namespace comm::bootstrap
