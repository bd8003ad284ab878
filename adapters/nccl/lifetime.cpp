// Making, asking about and ending communicators.
#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <span>
#include <string>

#include "adapters/nccl/communicator.hpp"
#include "adapters/nccl/group.hpp"
#include "adapters/nccl/settings.hpp"

namespace comm::nccl {
namespace {

// In a forked child there is nothing to end.
bool is_own(const Communicator* comm) { return comm != nullptr && !comm->inherited(); }

// As in NCCL, the handles are stored at once, even in a group. They are null if a blocking init fails outside one.
Result join(std::span<Communicator*> handles, int first_rank, int size, const comm_unique_id_t& id,
            std::span<const int> devices, const Options& options) {
    std::ranges::fill(handles, nullptr);
    std::vector<std::unique_ptr<Communicator>> made;
    std::vector<Task> tasks;
    for (int rank = first_rank; const int device : devices) {
        Communicator& joining =
            *made.emplace_back(std::make_unique<Communicator>(rank++, size, device, options.blocking));
        tasks.push_back({&joining, [&joining, id, options] { joining.init(id, options); }});
    }
    const Result result = run_or_defer(std::move(tasks));
    std::ranges::transform(made, handles.begin(), &std::unique_ptr<Communicator>::release);
    return result;
}

// It is closed even if its last calls have failed.
void finalize(Communicator& comm) {
    try {
        comm.flush();
    } catch (const Failure&) {
        comm.close();
        throw;
    }
    check(comm.close());
}

void destroy(std::unique_ptr<Communicator> comm) {
    comm->tasks().wait();
    check(comm->close());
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
        const Options options(config);
        if (id_count < 1) throw Failure(Result::invalid_argument, "nId must be 1 or more");
        return join({&required(comm, "comm"), 1}, rank, size, required(ids, "commIds"), std::array{current_device()},
                    options);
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
        return join({comms, chosen.size()}, 0, size, make_id(), chosen, Options(nullptr));
    });
}

NCCL_FUNCTION(Result, ncclCommFinalize, Communicator* comm) {
    return guarded([&] {
        if (!is_own(comm)) return Result::success;
        comm->begin_finalize();
        return run_or_defer({{comm, [comm] { finalize(*comm); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommRevoke, Communicator* comm, int flags) {
    return guarded([&] {
        if (!is_own(comm)) return Result::success;
        if (flags != 0) throw Failure(Result::invalid_argument, "revokeFlags is not NCCL_REVOKE_DEFAULT");
        comm->revoke();
        return run_or_defer({{comm, [comm] { check(comm_flush(comm->hold().get())); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommDestroy, Communicator* comm) {
    return guarded([&] {
        if (is_own(comm)) run_or_defer({{comm, [comm] { destroy(std::unique_ptr<Communicator>(comm)); }, true}});
    });
}

NCCL_FUNCTION(Result, ncclCommAbort, Communicator* comm) {
    return guarded([&] {
        if (!is_own(comm)) return;
        comm->stop();
        run_or_defer({{comm, [comm] { delete comm; }, true}});
    });
}

NCCL_FUNCTION(Result, ncclCommGetAsyncError, Communicator* comm, Result* error) {
    return guarded([&] {
        required(comm, "comm");
        required(error, "asyncError") = guarded([&] { return comm->state(); });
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

NCCL_FUNCTION(Result, ncclCommQueryProperties, const Communicator* comm, Versioned* properties) {
    return guarded([&] {
        required(comm, "comm");
        const Versioned head = required(properties, "props");
        check_initialised(head, "props", "NCCL_COMM_PROPERTIES_INITIALIZER");
        const Properties known{head, comm->rank(), comm->size(), comm->device(), -1, false, false, 0, comm->size()};
        std::memset(properties, 0, head.size);
        std::memcpy(properties, &known, std::min(head.size, offsetof(Properties, lsa_teams) + sizeof known.lsa_teams));
    });
}

// A program that asks for encryption must not go on without it.
NCCL_FUNCTION(Result, ncclSetEncryption, const EncryptionConfig* config) {
    return guarded([&] {
        check_initialised(required(config, "config").head, "config", "NCCL_ENCRYPTION_CONFIG_INITIALIZER");
        return config->mode == 0 ? Result::success : unsupported("ncclSetEncryption", "data is never encrypted");
    });
}

// The variables are read whenever they are needed.
NCCL_FUNCTION(void, ncclResetDebugInit) {}
NCCL_FUNCTION(void, ncclResetDebugInitInternal) {}

}  // namespace comm::nccl
