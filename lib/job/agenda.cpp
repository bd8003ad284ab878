#include "lib/job/agenda.hpp"

#include <utility>

namespace comm {

void Agenda::add(uint64_t communicator) {
    {
        const std::scoped_lock lock(mutex_);
        take_requests();
        requested_.resize(std::max(requested_.size(), times_.size() + 1));
    }
    times_.emplace(communicator, Time::max());
    in_order_.emplace(Time::max(), communicator);
}

void Agenda::remove(uint64_t communicator) noexcept {
    if (const auto removed = times_.extract(communicator)) in_order_.erase({removed.mapped(), communicator});
}

void Agenda::set(uint64_t communicator, Time due) noexcept {
    const auto found = times_.find(communicator);
    if (found == times_.end() || found->second == due) return;
    auto entry = in_order_.extract({std::exchange(found->second, due), communicator});
    entry.value().first = due;
    in_order_.insert(std::move(entry));
}

void Agenda::set_all(Time due) noexcept {
    for (const auto& [communicator, time] : times_) set(communicator, due);
}

void Agenda::request(uint64_t communicator) noexcept {
    const std::scoped_lock lock(mutex_);
    if (requests_ < requested_.size()) requested_[requests_] = communicator;
    ++requests_;
}

// Needs the mutex.
void Agenda::take_requests() noexcept {
    if (requests_ > requested_.size()) set_all(Time::min());
    for (size_t i = 0; i < std::min(requests_, requested_.size()); ++i) set(requested_[i], Time::min());
    requests_ = 0;
}

std::vector<uint64_t> Agenda::due(Time now) {
    {
        const std::scoped_lock lock(mutex_);
        take_requests();
    }
    std::vector<uint64_t> communicators;
    for (auto next = in_order_.begin(); next != in_order_.end() && next->first <= now; ++next) {
        communicators.push_back(next->second);
    }
    return communicators;
}

Time Agenda::first_after(Time now) const {
    const auto next = in_order_.upper_bound({now, UINT64_MAX});
    return next == in_order_.end() ? Time::max() : next->first;
}

}  // namespace comm
