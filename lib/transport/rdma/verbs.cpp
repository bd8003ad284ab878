#include "lib/transport/rdma/verbs.hpp"

#include <dlfcn.h>

#include "lib/base/error.hpp"

namespace comm::rdma {

// Never closed: the providers that it loads cannot be unloaded.
void* Verbs::open_library() {
    void* const library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Error(COMM_ERR_UNSUPPORTED, "cannot load libibverbs.so.1 (install rdma-core)");
    return library;
}

// A preloaded definition wins, as it would if the library were linked.
Verbs::Symbol Verbs::find(const char* name) const {
    void* address = dlsym(RTLD_DEFAULT, name);
    if (address == nullptr) address = dlsym(library_, name);
    if (address == nullptr) {
        throw Error(COMM_ERR_UNSUPPORTED, "libibverbs.so.1 lacks {} (install rdma-core 35 or later)", name);
    }
    return {address};
}

const Verbs& verbs() {
    static const Verbs loaded;
    return loaded;
}

}  // namespace comm::rdma
