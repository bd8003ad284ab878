// Making, asking about and ending communicators.
#include <algorithm>
#include <memory>
#include <numeric>
#include <span>
#include <string>

#include "adapters/nccl/communicator.hpp"
#include "adapters/nccl/group.hpp"
#include "adapters/nccl/settings.hpp"

namespace comm::nccl {
namespace {

// Checks the config, and returns the name in it, if any.
std::string name_in(const Config* config) {
    if (config == nullptr) return {};
    if (config->magic != Config::initialised)
        throw Failure(Result::invalid_argument, "config does not start from NCCL_CONFIG_INITIALIZER");
    return config->size >= sizeof(Config) && config->comm_name != nullptr ? config->comm_name : "";
}

const char* null_if_empty(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

// In a forked child there is nothing to end.
bool is_own(const Communicator* comm) { return comm != nullptr && !comm->inherited(); }

// As in NCCL, the handles are stored at once, even in a group. They are null if init fails outside one.
void join(std::span<Communicator*> handles, int first_rank, int size, const comm_unique_id_t& id,
          std::span<const int> devices, const std::string& name = {}) {
    std::ranges::fill(handles, nullptr);
    std::vector<std::unique_ptr<Communicator>> made;
    std::vector<Task> tasks;
    for (int rank = first_rank; const int device : devices) {
        Communicator& joining = *made.emplace_back(std::make_unique<Communicator>(rank++, size, device));
        const auto init = [&joining, id, name] {
            const Settings settings(joining.device(), null_if_empty(name));
            comm_t comm = nullptr;
            Settings::check(comm_init_rank(&comm, joining.size(), &id, joining.rank(), settings.config()));
            joining.open({comm, comm_destroy});
        };
        tasks.push_back({&joining, init});
    }
    run_or_defer(std::move(tasks));
    std::ranges::transform(made, handles.begin(), &std::unique_ptr<Communicator>::release);
}

// Null for a rank that takes no part.
Communicator* split(Communicator& parent, int color, int key, const std::string& name) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.name = null_if_empty(name);
    comm_t comm = nullptr;
    check(comm_split(parent.hold().get(), color, key, &comm, &config));
    if (comm == nullptr) return nullptr;
    Owned owned(comm, comm_destroy);
    auto part = std::make_unique<Communicator>(comm_get_rank(comm), comm_get_size(comm), comm_get_device(comm));
    part->open(std::move(owned));
    return part.release();
}

comm_unique_id_t make_id() {
    const Settings settings(COMM_HOST);
    comm_unique_id_t id{};
    Settings::check(comm_get_unique_id_with(&id, settings.config()));
    return id;
}

}  // namespace

NCCL_FUNCTION(Result, ncclGetVersion, int* code) {
    return guarded([&] { required(code, "version") = version; });
}

NCCL_FUNCTION(Result, ncclGetUniqueId, comm_unique_id_t* id) {
    return guarded([&] { required(id, "uniqueId") = make_id(); });
}

// One place to meet is enough, so the other ids go unused.
NCCL_FUNCTION(Result, ncclCommInitRankScalable, Communicator** comm, int size, int rank, int id_count,
              const comm_unique_id_t* ids, const Config* config) {
    return guarded([&] {
        const std::string name = name_in(config);
        if (id_count < 1) throw Failure(Result::invalid_argument, "nId must be 1 or more");
        join({&required(comm, "comm"), 1}, rank, size, required(ids, "commIds"), std::array{current_device()}, name);
    });
}

NCCL_FUNCTION(Result, ncclCommInitRankConfig, Communicator** comm, int size, comm_unique_id_t id, int rank,
              const Config* config) {
    return ncclCommInitRankScalable(comm, size, rank, 1, &id, config);
}

NCCL_FUNCTION(Result, ncclCommInitRank, Communicator** comm, int size, comm_unique_id_t id, int rank) {
    return ncclCommInitRankScalable(comm, size, rank, 1, &id, nullptr);
}

NCCL_FUNCTION(Result, ncclCommInitAll, Communicator** comms, int size, const int* devices) {
    return guarded([&] {
        required(comms, "comms");
        if (size < 1 || size > COMM_MAX_RANKS) throw Failure(Result::invalid_argument, "ndev is out of range");
        std::vector<int> chosen(static_cast<size_t>(size), COMM_HOST);
        if (devices != nullptr) {
            chosen.assign(devices, devices + size);
        } else if (current_device() != COMM_HOST) {
            std::iota(chosen.begin(), chosen.end(), 0);
        }
        join({comms, chosen.size()}, 0, size, make_id(), chosen);
    });
}

NCCL_FUNCTION(Result, ncclCommSplit, Communicator* comm, int color, int key, Communicator** part,
              const Config* config) {
    return guarded([&] {
        required(comm, "comm");
        const std::string name = name_in(config);
        required(part, "newcomm") = nullptr;
        run_or_defer({{comm, [=] { *part = split(*comm, color, key, name); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommFinalize, Communicator* comm) {
    return guarded([&] {
        if (is_own(comm)) run_or_defer({{comm, [comm] { check(comm->close()); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommDestroy, Communicator* comm) {
    return guarded([&] {
        if (is_own(comm)) run_or_defer({{comm, [comm] { check(std::unique_ptr<Communicator>(comm)->close()); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommAbort, Communicator* comm) {
    return guarded([&] {
        if (!is_own(comm)) return;
        comm->abort();
        run_or_defer({{comm, [comm] { delete comm; }}});
    });
}

NCCL_FUNCTION(Result, ncclCommGetAsyncError, Communicator* comm, Result* error) {
    return guarded([&] {
        required(comm, "comm");
        required(error, "asyncError") = guarded([&] { comm->check_health(); });
    });
}

NCCL_FUNCTION(Result, ncclCommCount, const Communicator* comm, int* count) {
    return guarded([&] { required(count, "count") = required(comm, "comm").size(); });
}

NCCL_FUNCTION(Result, ncclCommUserRank, const Communicator* comm, int* rank) {
    return guarded([&] { required(rank, "rank") = required(comm, "comm").rank(); });
}

NCCL_FUNCTION(Result, ncclCommCuDevice, const Communicator* comm, int* device) {
    return guarded([&] { required(device, "device") = required(comm, "comm").device(); });
}

// The variables are read whenever they are needed.
NCCL_FUNCTION(void, ncclResetDebugInit) {}

}  // namespace comm::nccl
