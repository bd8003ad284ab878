#include "tests/gpu/model/memory_model.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

namespace gpu::model {
namespace {

constexpr size_t word_bytes = sizeof(uint64_t);

// Calls `visit(word's address, offset in the word, offset in the access, bytes)`.
template <class Visit>
void for_each_word(const void* start, size_t bytes, Visit visit) {
    const auto first = reinterpret_cast<uintptr_t>(start);
    for (size_t done = 0; done < bytes;) {
        const size_t within = (first + done) % word_bytes;
        const size_t part = std::min(bytes - done, word_bytes - within);
        visit(first + done - within, within, done, part);
        done += part;
    }
}

}  // namespace

void join(Clock& into, const Clock& other) {
    std::ranges::transform(into, other, into.begin(), [](uint32_t a, uint32_t b) { return std::max(a, b); });
}

void MemoryModel::begin_turn(size_t actor, size_t gpu) {
    actor_ = actor;
    gpu_ = gpu;
    ++clocks_.at(actor)[actor];
    ++turns_;
    delay_ = random_() % 4 == 0 ? random_() % 400 : 0;
}

MemoryModel::Plain& MemoryModel::plain_at(uintptr_t word) {
    constexpr size_t run_bytes = std::tuple_size_v<PlainRun> * word_bytes;
    if (latest_run_ == nullptr || latest_run_->first != word / run_bytes)
        latest_run_ = &*plain_.try_emplace(word / run_bytes).first;
    return latest_run_->second[word % run_bytes / word_bytes];
}

void MemoryModel::load(const void* from, void* into, size_t bytes) {
    std::memcpy(into, from, bytes);
    for_each_word(from, bytes, [&](uintptr_t word, size_t within, size_t done, size_t part) {
        Plain& cell = plain_at(word);
        if (!follows(cell.written)) {
            raced_ = true;
            std::memcpy(static_cast<char*>(into) + done, reinterpret_cast<char*>(&cell.before) + within, part);
        }
        const auto own = std::ranges::find(cell.reads, actor_, &Access::actor);
        own == cell.reads.end() ? cell.reads.push_back(now()) : void(*own = now());
    });
}

void MemoryModel::store(void* to, const void* from, size_t bytes) {
    for_each_word(to, bytes, [&](uintptr_t word, size_t within, size_t done, size_t part) {
        Plain& cell = plain_at(word);
        raced_ |=
            !follows(cell.written) || !std::ranges::all_of(cell.reads, [&](Access read) { return follows(read); });
        std::memcpy(reinterpret_cast<char*>(&cell.before) + within, static_cast<char*>(to) + done, part);
        cell.written = now();
        cell.reads.clear();
    });
    std::memcpy(to, from, bytes);
}

bool MemoryModel::is_kept(const Fence& fence) {
    fences_.insert(fence);
    return fence != removed_;
}

void MemoryModel::acquire(const Version& version, Scope scope) {
    const bool in_scope = version.only_to_gpu ? version.only_to_gpu == gpu_ : scope == Scope::system;
    if (version.released && in_scope) join(clocks_[actor_], *version.released);
}

uint64_t MemoryModel::read(const uint64_t& word, std::optional<Order> order) {
    const bool acquires = order && is_kept(order->fence);
    const auto found = atomic_.find(&word);
    if (found == atomic_.end()) return word;
    const auto shows = [&](const Version& version) { return version.shows_at <= turns_ || follows(version.written); };
    const Version& newest = *std::ranges::find_if(std::views::reverse(found->second), shows);
    if (acquires) acquire(newest, order->scope);
    return newest.value;
}

void MemoryModel::write(uint64_t& word, uint64_t value, std::optional<Order> order) {
    std::vector<Version>& versions = atomic_[&word];
    if (versions.empty()) versions.push_back({word});
    const auto shown =
        std::ranges::find_if(std::views::reverse(versions), [&](const auto& one) { return one.shows_at <= turns_; });
    versions.erase(versions.begin(), std::prev(shown.base()));
    // As in PTX, a store passes on what its writer's earlier ones to the word have released.
    Version& version = versions.emplace_back(
        Version{value, now(), turns_ + delay_ + random_() % 20, versions.back().released, versions.back().only_to_gpu});
    if (order && is_kept(order->fence)) {
        version.released = clocks_[actor_];
        version.only_to_gpu = order->scope == Scope::gpu ? std::optional(gpu_) : std::nullopt;
        ++clocks_[actor_][actor_];
    }
    word = value;
}

// It reads the latest value, and passes on what the increments before it have released.
uint64_t MemoryModel::increment(uint64_t& word, const Order& acquire_order, const Order& release) {
    const auto found = atomic_.find(&word);
    const Version before = found == atomic_.end() ? Version{word} : found->second.back();
    if (is_kept(acquire_order.fence)) acquire(before, acquire_order.scope);
    write(word, word + 1, release);
    std::optional<Clock>& released = atomic_[&word].back().released;
    if (released && before.released) join(*released, *before.released);
    return word;
}

void MemoryModel::total_fence(const Fence& fence) {
    if (!is_kept(fence)) return;
    join(total_order_, clocks_[actor_]);
    clocks_[actor_] = total_order_;
    ++clocks_[actor_][actor_];
}

void MemoryModel::acquire_latest(const uint64_t& word) {
    if (const auto found = atomic_.find(&word); found != atomic_.end()) acquire(found->second.back(), Scope::system);
}

}  // namespace gpu::model
