#pragma once

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace comm_torch {

// The same store, but its clones share its connection. In older releases split_group clones a group's store whether or
// not the backend needs it, and a TCPStore's clone would dial a server that has died until its timeout.
inline c10::intrusive_ptr<c10d::Store> never_redialling(c10::intrusive_ptr<c10d::Store> store) {
    struct Shared final : c10d::PrefixStore {
        using PrefixStore::PrefixStore;
        c10::intrusive_ptr<Store> clone() override { return c10::make_intrusive<Shared>(prefix_, store_); }
    };
    return c10::make_intrusive<Shared>("", std::move(store));
}

}  // namespace comm_torch
