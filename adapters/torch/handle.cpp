#include "adapters/torch/handle.hpp"

#include "adapters/torch/interpreter.hpp"

namespace comm_torch {
namespace {

constexpr std::chrono::milliseconds callbacks_grace(2000);

// comm_destroy waits for the callbacks, which may need the GIL or never return, and sets off those of the receives that
// it cancels. So another thread calls it, and the callbacks get a moment. It only warns: raising would leave
// destroy_process_group half done.
void destroy(comm_t comm, const std::shared_ptr<Lifetime>& lifetime) {
    const auto destroy_here = [comm, lifetime] {
        if (comm_destroy(comm) != COMM_OK) {
            TORCH_WARN("libcomm, ending a group: ", lifetime->identity.translate(comm_last_error()));
        }
        --lifetime->communicators;
    };
    const WithoutGil others_run;
    const auto no_callbacks = [&] { return lifetime->callbacks == 0; };
    if (no_callbacks()) return destroy_here();
    try {
        std::thread destroying(destroy_here);
        poll_for(callbacks_grace, no_callbacks) ? destroying.join() : destroying.detach();
    } catch (const std::system_error& failure) {
        comm_abort(comm);
        TORCH_WARN("libcomm aborted a group whose callback still runs, since no thread can wait for it: ",
                   failure.what());
    }
}

}  // namespace

Handle own(comm_t comm, std::shared_ptr<Lifetime> lifetime) {
    ++lifetime->communicators;
    return {comm, [lifetime = std::move(lifetime), owner = getpid()](comm_t ended) {
                if (getpid() == owner) destroy(ended, lifetime);
            }};
}

Config::Config(std::string for_errors, std::chrono::milliseconds longest_wait, int ordinal)
    : comm_config_t(COMM_CONFIG_INIT), name_(std::move(for_errors)), timeout_(c10::str(longest_wait.count(), "ms")) {
    device = ordinal;
    name = name_.c_str();
    if (longest_wait.count() >= 0) timeout = timeout_.c_str();
}

}  // namespace comm_torch
