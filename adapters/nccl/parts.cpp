// Making a communicator from another.
#include <atomic>
#include <string>
#include <vector>

#include "adapters/nccl/group.hpp"
#include "adapters/nccl/settings.hpp"

namespace comm::nccl {
namespace {

constexpr int shrink_default = 0;
constexpr int shrink_abort = 1;

comm_config_t config_of_part(const Options& options) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.name = options.name_or_null();
    return config;
}

// A program may poll the handle instead of the parent's state.
void deliver(Owned comm, const Options& options, Communicator*& handle) {
    if (!comm) return;
    auto part = std::make_unique<Communicator>(comm_get_rank(comm.get()), comm_get_size(comm.get()),
                                               comm_get_device(comm.get()), options.blocking);
    part->open(std::move(comm));
    std::atomic_ref(handle).store(part.release(), std::memory_order_release);
}

Owned shrink(Communicator& parent, const std::vector<int>& excluded, const Options& options) {
    const comm_config_t config = config_of_part(options);
    comm_t comm = nullptr;
    check(
        comm_shrink_excluding(parent.hold().get(), excluded.data(), static_cast<int>(excluded.size()), &comm, &config));
    return {comm, comm_destroy};
}

// Null for a rank that takes no part.
Owned split(Communicator& parent, int color, int key, const Options& options) {
    // A split is a call, which only a new comm_t of the same ranks can make.
    if (parent.stopped()) {
        Owned renewed = shrink(parent, {}, {});
        parent.close();
        parent.open(std::move(renewed));
    }
    const comm_config_t config = config_of_part(options);
    comm_t comm = nullptr;
    check(comm_split(parent.hold().get(), color, key, &comm, &config));
    return {comm, comm_destroy};
}

// Before any call in flight is ended for the sake of this shrink.
std::vector<int> checked_exclusion(const Communicator& parent, const int* ranks, int count) {
    required(ranks, "excludeRanksList");
    if (count < 1) throw Failure(Result::invalid_argument, "excludeRanksCount must be 1 or more");
    std::vector<int> excluded(ranks, ranks + count);
    for (const int rank : excluded) {
        if (rank >= 0 && rank < parent.size() && rank != parent.rank()) continue;
        throw Failure(Result::invalid_argument, "excludeRanksList has " + std::to_string(rank) + ", which is " +
                                                    (rank == parent.rank() ? "the caller" : "no rank of comm"));
    }
    return excluded;
}

}  // namespace

NCCL_FUNCTION(Result, ncclCommSplit, Communicator* comm, int color, int key, Communicator** part,
              const Config* config) {
    return guarded([&] {
        const Options options(config, required(comm, "comm").blocking());
        required(part, "newcomm") = nullptr;
        return run_or_defer({{comm, [=] { deliver(split(*comm, color, key, options), options, *part); }}});
    });
}

NCCL_FUNCTION(Result, ncclCommShrink, Communicator* comm, const int* ranks, int count, Communicator** survivors,
              const Config* config, int flags) {
    return guarded([&] {
        const Options options(config, required(comm, "comm").blocking());
        required(survivors, "newcomm") = nullptr;
        if (flags != shrink_default && flags != shrink_abort)
            throw Failure(Result::invalid_argument, "shrinkFlags is neither NCCL_SHRINK_DEFAULT nor NCCL_SHRINK_ABORT");
        const auto task = [=, excluded = checked_exclusion(*comm, ranks, count)] {
            if (flags == shrink_abort) comm->flush();
            Owned made = shrink(*comm, excluded, options);
            comm->note_shrunk();
            deliver(std::move(made), options, *survivors);
        };
        if (flags == shrink_abort) comm->stop();
        return run_or_defer({{comm, task}});
    });
}

}  // namespace comm::nccl
