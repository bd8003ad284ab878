// Queues for any number of messages in flight. No operation grows with their length by more than its logarithm, and
// with one message at a time none allocates once it is warm.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "lib/call/call.hpp"

namespace comm {

// Unlike std::deque, it takes no memory until it is used, and allocates nothing as items pass through.
template <class Item>
class Fifo {
public:
    [[nodiscard]] bool empty() const { return items_.empty(); }
    [[nodiscard]] Item& front() { return items_[first_]; }

    void push_back(const Item& item) { items_.push_back(item); }
    void pop_front() {
        if (++first_ == items_.size()) return clear();
        if (2 * first_ < items_.size()) return;
        items_.erase(items_.begin(), items_.begin() + static_cast<ptrdiff_t>(first_));
        first_ = 0;
    }
    void clear() {
        items_.clear();
        first_ = 0;
    }

private:
    std::vector<Item> items_;
    size_t first_ = 0;
};

// First in, first out for each key.
template <class Key, class Item>
class KeyedFifo {
public:
    [[nodiscard]] bool empty() const { return !oldest_ && others_.empty(); }

    void push(Key key, Item item) {
        if (empty()) {
            oldest_.emplace(key, std::move(item));
        } else {
            others_.emplace(key, std::move(item));
        }
    }
    // What `pop` would give, or null.
    [[nodiscard]] const Item* front(Key key) const {
        if (oldest_ && oldest_->first == key) return &oldest_->second;
        const auto found = others_.lower_bound(key);
        return found == others_.end() || found->first != key ? nullptr : &found->second;
    }
    std::optional<Item> pop(Key key) {
        if (oldest_ && oldest_->first == key) return std::exchange(oldest_, std::nullopt).value().second;
        const auto found = others_.lower_bound(key);
        if (found == others_.end() || found->first != key) return std::nullopt;
        return std::move(others_.extract(found).mapped());
    }
    // The only operation that visits every item.
    void erase_if(auto predicate) {
        if (oldest_ && predicate(oldest_->second)) oldest_.reset();
        std::erase_if(others_, [&](const auto& entry) { return predicate(entry.second); });
    }

private:
    std::optional<std::pair<Key, Item>> oldest_;
    std::multimap<Key, Item> others_;  // which keeps equal keys in order
};

// Tasks in the order of their posting, linked through themselves.
class TaskList {
public:
    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] size_t size() const { return size_; }
    [[nodiscard]] Task* oldest() const { return oldest_; }
    [[nodiscard]] Task* newest() const { return newest_; }

    void push_back(Task& task) {
        task.older = newest_;
        task.newer = nullptr;
        (newest_ == nullptr ? oldest_ : newest_->newer) = &task;
        newest_ = &task;
        ++size_;
    }
    void erase(const Task& task) {
        (task.older == nullptr ? oldest_ : task.older->newer) = task.newer;
        (task.newer == nullptr ? newest_ : task.newer->older) = task.older;
        --size_;
    }

private:
    Task* oldest_ = nullptr;
    Task* newest_ = nullptr;
    size_t size_ = 0;
};

}  // namespace comm
