#include "lib/memory/pool.hpp"

#include <pthread.h>

#include "lib/base/error.hpp"
#include "lib/base/per_process.hpp"
#include "lib/memory/arenas.hpp"

namespace comm {
namespace {

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

Pool& Pool::of_process() {
    static Pool* const pool = new Pool;
    return *pool;
}

Pool::Pool() {
    pthread_atfork([] { of_process().changing_.lock(); }, [] { of_process().changing_.unlock(); },
                   [] { of_process().enter_child(); });
}

void Pool::enter_child() {
    std::construct_at(&reading_);  // its readers have not come along
    forked_ = true;
    changing_.unlock();
}

// A forked child shares its parent's arenas, so it must cut nothing from them.
std::byte* Pool::allocate(size_t bytes) {
    const auto [memory, hold] = per_process<Arenas>().allocate(bytes);
    return insert(memory, hold, true);
}

bool Pool::free(const void* buffer) {
    const Hold last = erase(buffer, true);
    return is_on_gpu(last.get()) && !last->inherited();
}

std::byte* Pool::insert(MutableBytes memory, const Hold& hold, bool allocated) {
    const uintptr_t start = address_of(memory.data());
    const std::scoped_lock changing(changing_);
    const auto next = entries_.lower_bound(start + memory.size());
    if (next != entries_.begin() && std::prev(next)->first + std::prev(next)->second.bytes > start) {
        throw Error(COMM_ERR_ARGUMENT, "pointer {} overlaps memory that is registered already, or from comm_mem_alloc",
                    static_cast<const void*>(memory.data()));
    }
    const std::scoped_lock reading(reading_);
    entries_.emplace_hint(next, start, Entry{memory.size(), hold, allocated});
    empty_ = false;
    return memory.data();
}

// Returns the pool's hold, to be dropped outside the locks, since that may deregister and unmap.
Hold Pool::erase(const void* start, bool allocated) {
    const std::scoped_lock changing(changing_);
    const auto found = entries_.find(address_of(start));
    if (found == entries_.end() || found->second.allocated != allocated) {
        throw Error(COMM_ERR_ARGUMENT, "pointer {} {}", start,
                    allocated ? "is not from comm_mem_alloc, or was freed already"
                              : "was not given to comm_mem_register, or was deregistered already");
    }
    Hold last = found->second.hold;
    if (is_on_gpu(last.get()) && last->inherited()) parents_gpu_memory_.push_back(last);
    const std::scoped_lock reading(reading_);
    entries_.erase(found);
    empty_ = entries_.empty();
    return last;
}

Hold Pool::find(Bytes bytes) {
    const uintptr_t start = address_of(bytes.data());
    const std::shared_lock lock(reading_);
    const auto next = entries_.upper_bound(start);
    if (bytes.empty() || next == entries_.begin()) return nullptr;
    const auto& [base, entry] = *std::prev(next);
    if (start + bytes.size() > base + entry.bytes) return nullptr;
    // GPU memory is still reported, so that the call is refused.
    if (forked_ && entry.hold->inherited() && !is_on_gpu(entry.hold.get())) return nullptr;
    return entry.hold;
}

}  // namespace comm
