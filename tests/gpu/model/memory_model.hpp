// Memory that is as weak as a GPU's, for actors that take turns on one thread. x86 would hide a missing fence.
//
// A plain store stays hidden from another actor until a release, and the acquire that reads it, order the two. An
// access that is not ordered after an earlier one gets the old bytes, and counts as a race. An atomic store shows after
// a random delay, so that stores overtake each other, unless it is ordered before the load.
#pragma once

#include <array>
#include <optional>
#include <random>
#include <set>
#include <source_location>
#include <string>
#include <unordered_map>
#include <vector>

#include "lib/gpu/kernel/context.hpp"

namespace gpu::model {

using comm::gpu::kernel::Scope;

// One half of a fence, by where the kernel's source has it.
struct Fence {
    enum class Kind : uint8_t { acquire, release, total };

    Fence(Kind its_kind, const std::source_location& at) : file(at.file_name()), line(at.line()), kind(its_kind) {}
    auto operator<=>(const Fence&) const = default;

    std::string_view file;
    unsigned line;
    Kind kind;
};

// The latest turn of each actor that happens before something.
using Clock = std::array<uint32_t, 40>;
void join(Clock& into, const Clock& other);

class MemoryModel {
public:
    // What an atomic access orders.
    struct Order {
        Scope scope;
        Fence fence;
    };

    // `removed` acts as if it were not there.
    MemoryModel(uint64_t seed, std::optional<Fence> removed) : random_(seed), removed_(removed) {}

    // The accesses from now on are this actor's, on that GPU.
    void begin_turn(size_t actor, size_t gpu);
    [[nodiscard]] Clock& clock_of(size_t actor) { return clocks_.at(actor); }

    void load(const void* from, void* into, size_t bytes);
    void store(void* to, const void* from, size_t bytes);
    uint64_t read(const uint64_t& word, std::optional<Order> order = {});
    void write(uint64_t& word, uint64_t value, std::optional<Order> order = {});
    uint64_t increment(uint64_t& word, const Order& acquire, const Order& release);
    void total_fence(const Fence& fence);
    // For an actor that has read the word behind the model's back.
    void acquire_latest(const uint64_t& word);

    [[nodiscard]] bool has_raced() const { return raced_; }
    [[nodiscard]] const std::set<Fence>& fences() const { return fences_; }

private:
    struct Access {
        size_t actor = 0;
        uint32_t time = 0;
    };
    struct Plain {
        Access written;
        uint64_t before = 0;
        std::vector<Access> reads;
    };
    using PlainRun = std::array<Plain, 64>;  // of neighbouring words
    struct Version {
        uint64_t value;
        Access written{};
        uint64_t shows_at = 0;
        std::optional<Clock> released{};
        std::optional<size_t> only_to_gpu{};
    };

    [[nodiscard]] Access now() const { return {actor_, clocks_[actor_][actor_]}; }
    [[nodiscard]] bool follows(Access earlier) const { return clocks_[actor_][earlier.actor] >= earlier.time; }
    Plain& plain_at(uintptr_t word);
    bool is_kept(const Fence& fence);
    void acquire(const Version& version, Scope scope);

    std::mt19937_64 random_;
    std::optional<Fence> removed_;
    std::set<Fence> fences_;
    std::array<Clock, std::tuple_size_v<Clock>> clocks_{};
    Clock total_order_{};
    size_t actor_ = 0;
    size_t gpu_ = 0;
    uint64_t turns_ = 0;
    uint64_t delay_ = 0;  // of this turn's atomic stores, at least
    // In runs, since a lookup for each word would take half of a test's time.
    std::unordered_map<uintptr_t, PlainRun> plain_;
    std::pair<const uintptr_t, PlainRun>* latest_run_ = nullptr;
    std::unordered_map<const uint64_t*, std::vector<Version>> atomic_;
    bool raced_ = false;
};

}  // namespace gpu::model
