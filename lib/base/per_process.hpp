#pragma once

#include <atomic>
#include <memory>

#include "lib/base/descriptor.hpp"

namespace comm {

// The process's one `Object`, made on first use. A forked child gets a new one, since its parent's may have been locked
// or half changed. None is destroyed, since threads may outlive static destructors.
template <class Object>
Object& per_process() {
    struct Instance {
        Instance* of_parent = nullptr;  // so that leak checkers still reach it
        unsigned generation = fork_generation();
        Object object;
    };
    static constinit std::atomic<Instance*> latest{nullptr};
    Instance* known = latest.load();
    if (known != nullptr && known->generation == fork_generation()) return known->object;
    auto made = std::make_unique<Instance>();
    made->of_parent = known;
    return latest.compare_exchange_strong(known, made.get()) ? made.release()->object : known->object;
}

}  // namespace comm
