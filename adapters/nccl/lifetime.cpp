// Making, asking about and ending communicators.
#include <algorithm>
#include <memory>
#include <numeric>
#include <span>

#include "adapters/nccl/communicator.hpp"
#include "adapters/nccl/group.hpp"
#include "adapters/nccl/settings.hpp"

namespace comm::nccl {
namespace {

void check_config(const Config* config) {
    if (config == nullptr || config->magic == Config::initialised) return;
    throw Failure(Result::invalid_argument, "config does not start from NCCL_CONFIG_INITIALIZER");
}

// As in NCCL, the handles are stored at once, even in a group. They are null if init fails outside one.
void join(std::span<Communicator*> handles, int first_rank, int size, const comm_unique_id_t& id,
          std::span<const int> devices) {
    std::ranges::fill(handles, nullptr);
    std::vector<std::unique_ptr<Communicator>> made;
    std::vector<Task> tasks;
    for (int rank = first_rank; const int device : devices) {
        Communicator& joining = *made.emplace_back(std::make_unique<Communicator>(rank++, size, device));
        const auto init = [&joining, id] {
            const Settings settings(joining.device());
            comm_t comm = nullptr;
            Settings::check(comm_init_rank(&comm, joining.size(), &id, joining.rank(), settings.config()));
            joining.open(comm);
        };
        tasks.push_back({&joining, init});
    }
    run_or_defer(std::move(tasks));
    std::ranges::transform(made, handles.begin(), &std::unique_ptr<Communicator>::release);
}

// Null for a rank that takes no part.
Communicator* split(Communicator& parent, int color, int key) {
    comm_t comm = nullptr;
    check(comm_split(parent.hold().get(), color, key, &comm, nullptr));
    if (comm == nullptr) return nullptr;
    auto part = std::make_unique<Communicator>(comm_get_rank(comm), comm_get_size(comm), comm_get_device(comm));
    part->open(comm);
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
        check_config(config);
        if (id_count < 1) throw Failure(Result::invalid_argument, "nId must be 1 or more");
        join({&required(comm, "comm"), 1}, rank, size, required(ids, "commIds"), std::array{current_device()});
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
        check_config(config);
        required(part, "newcomm") = nullptr;
        run_or_defer({{comm, [=] { *part = split(*comm, color, key); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommFinalize, Communicator* comm) {
    return guarded([&] {
        if (comm != nullptr) run_or_defer({{comm, [comm] { check(comm->close()); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommDestroy, Communicator* comm) {
    return guarded([&] {
        if (comm != nullptr) run_or_defer({{comm, [comm] { check(std::unique_ptr<Communicator>(comm)->close()); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommAbort, Communicator* comm) {
    return guarded([&] {
        if (comm == nullptr) return;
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
