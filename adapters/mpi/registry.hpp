// What the adapter keeps for each of the program's communicators or datatypes. An attribute on the MPI object tells it
// when that is freed, but is too slow to look up in every call.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "error.hpp"

namespace comm::mpi {

template <class Kind>
int copy_no_attribute(Kind /*object*/, int /*key*/, void* /*extra*/, void* /*value*/, void* /*copy*/, int* copied) {
    *copied = 0;
    return success;
}

template <class Kind, class Value>
class Registry {
public:
    // Without a lock, but it misses a handle whose slot another one holds.
    [[nodiscard]] Value* find_fast(Kind handle) const {
        const Slot& slot = slots_[hash_of(handle) % slots];
        return slot.handle.load(std::memory_order_acquire) == handle ? slot.value : nullptr;
    }

    Value* find(Kind handle) {
        const std::scoped_lock lock(mutex_);
        const auto found = values_.find(handle);
        return found == values_.end() ? nullptr : publish(handle, found->second.get());
    }

    // Returns the handle's value, and whether it is the one given: another thread may have been faster.
    std::pair<Value*, bool> insert(Kind handle, std::unique_ptr<Value> value) {
        const std::scoped_lock lock(mutex_);
        const auto [place, inserted] = values_.try_emplace(handle, std::move(value));
        return {publish(handle, place->second.get()), inserted};
    }

    template <class CreateKey, class SetAttribute>
    void erase_when_freed(Kind handle, CreateKey create_key, SetAttribute set_attribute) {
        std::call_once(key_made_, [&] { check(create_key(copy_no_attribute<Kind>, erase, &key_, this)); });
        check(set_attribute(handle, key_, nullptr));
    }

    void clear() {
        const std::scoped_lock lock(mutex_);
        for (Slot& slot : slots_) slot.clear();
        values_.clear();
    }

private:
    static constexpr size_t slots = 1024;

    // A slot changes only while it is empty or its object is being freed, so a thread that uses the object can read it.
    struct Slot {
        std::atomic<Kind> handle{};
        Value* value = nullptr;

        void clear() {
            handle = Kind{};
            value = nullptr;
        }
    };

    static int erase(Kind handle, int /*key*/, void* /*attribute*/, void* registry) {
        Registry& self = *static_cast<Registry*>(registry);
        const std::scoped_lock lock(self.mutex_);
        if (Slot& slot = self.slots_[hash_of(handle) % slots]; slot.handle == handle) slot.clear();
        self.values_.erase(handle);
        return success;
    }

    Value* publish(Kind handle, Value* value) {
        if (Slot& slot = slots_[hash_of(handle) % slots]; slot.value == nullptr) {
            slot.value = value;
            slot.handle.store(handle, std::memory_order_release);
        }
        return value;
    }

    std::array<Slot, slots> slots_;
    std::mutex mutex_;  // never held in a call of MPI, which may hold locks of its own when it deletes an attribute
    std::unordered_map<Kind, std::unique_ptr<Value>> values_;
    std::once_flag key_made_;
    int key_ = 0;
};

}  // namespace comm::mpi
