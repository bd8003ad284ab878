// Making and ending communicators.
#include <set>
#include <stop_token>

#include "bootstrap/launcher.hpp"
#include "lib/api/fork.hpp"
#include "lib/api/group.hpp"
#include "lib/communicator/grow.hpp"

using namespace comm;

struct comm_cancellation {
    std::stop_source source;
};

namespace {

Settings checked(Settings settings) {
    if (!settings.trace.empty()) TraceFile::check(settings.trace);
    std::set<std::string_view> names;
    for (int collective = 0; collective <= static_cast<int>(CallKind::exscan); ++collective) {
        for (const std::string_view name : algorithm_names(static_cast<CallKind>(collective))) names.insert(name);
    }
    if (settings.algorithm == "auto") settings.algorithm.clear();
    if (settings.algorithm.empty() || names.contains(settings.algorithm)) return settings;
    std::string known = "auto";
    for (const std::string_view name : names) known += fmt::format(", {}", name);
    throw Error(COMM_ERR_ARGUMENT, "COMM_ALGORITHM={} names no algorithm: give one of {}", settings.algorithm, known);
}

Settings settings_of_part(const Communicator& parent, const comm_config_t* config) {
    Settings settings = checked(derive_settings(parent.settings(), config));
    if (settings.transports != parent.settings().transports) {
        throw Error(COMM_ERR_ARGUMENT, "config changes COMM_TRANSPORTS, but a communicator uses its parent's");
    }
    if (settings.job_file != parent.settings().job_file) {
        throw Error(COMM_ERR_ARGUMENT, "config changes COMM_JOB_FILE, but a communicator keeps the one of its init");
    }
    if (settings.device >= 0 && settings.device != parent.settings().device) require_device(settings.device);
    return settings;
}

void check_place(int rank, int size) {
    if (size < 1 || size > COMM_MAX_RANKS) {
        throw Error(COMM_ERR_ARGUMENT, "size is {}, but must be 1 to {}{}", size, COMM_MAX_RANKS,
                    size == 0 ? " (comm_init_mpi needs MPI to be running, and an intracommunicator)" : "");
    }
    if (rank < 0 || rank >= size)
        throw Error(COMM_ERR_ARGUMENT, "rank is {}, but the ranks are 0 to {}", rank, size - 1);
}

Settings with_device(Settings settings) {
    if (settings.device == COMM_CURRENT_DEVICE) settings.device = current_device();
    if (settings.device != COMM_HOST) require_device(settings.device);
    return settings;
}

// What every comm_init ends in. A rank with bad settings still calls `allgather`, so that the others learn why.
comm_t make_communicator(int rank, int size, const Allgather& allgather, const comm_config_t* config,
                         const std::stop_token& cancelled = {}) {
    check_place(rank, size);
    const CallbackQueue::Waiting waiting;
    std::optional<Settings> settings;
    try {
        settings = read_settings(config);
        settings = with_device(checked(*settings));
    } catch (...) {
        announce_failure(size, allgather, settings ? settings->timeout : Settings{}.timeout, current_error());
        throw;
    }
    return Communicator::init(rank, size, allgather, *settings, cancelled).release();
}

comm_t join_job(const comm_config_t* config, const std::stop_token& cancelled) {
    const Settings settings = with_device(checked(read_settings(config)));
    if (settings.job_file.empty())
        throw Error(COMM_ERR_ARGUMENT, "comm_join needs COMM_JOB_FILE: give it the path that the job was started with");
    return Communicator::join(settings, cancelled).release();
}

comm_t init_over_tcp(const bootstrap::LaunchInfo& launch, const Settings& settings, const comm_config_t* config,
                     const std::stop_token& cancelled = {}) {
    const auto allgather = [&](Bytes mine, MutableBytes all, Duration /*the default, if any setting is bad*/) {
        if (launch.size == 1 && !launch.root.started) return copy_bytes(all, mine);
        add_meeting_addresses(all, bootstrap::allgather(launch, mine, all, settings, cancelled),
                              settings.socket_ifname);
    };
    return make_communicator(launch.rank, launch.size, allgather, config, cancelled);
}

comm_t init_by_id(int size, const comm_unique_id_t* id, int rank, const comm_config_t* config,
                  const std::stop_token& cancelled) {
    return init_over_tcp({rank, size, bootstrap::decode_unique_id(required(id, "id"))}, read_bootstrap_settings(config),
                         config, cancelled);
}

std::vector<int> ranks_without(const Communicator& parent, const int* excluded, int count) {
    if (count < 0) throw Error(COMM_ERR_ARGUMENT, "count is {}, and must be 0 or more", count);
    if (count > 0) required(excluded, "excluded");
    std::vector<bool> left_out(static_cast<size_t>(parent.size()));
    for (const int rank : std::span(excluded, static_cast<size_t>(count))) {
        if (rank == parent.rank())
            throw Error(COMM_ERR_ARGUMENT, "rank {} excludes itself, but only the ranks that stay call a shrink", rank);
        left_out[static_cast<size_t>(checked_rank(parent, rank, "an excluded rank"))] = true;
    }
    std::vector<int> ranks;
    for (int rank = 0; rank < parent.size(); ++rank) {
        if (!left_out[static_cast<size_t>(rank)]) ranks.push_back(rank);
    }
    return ranks;
}

// The settings of what a split or a grow makes. A rank that refuses its arguments takes its place in the sequence of
// collectives all the same, so that the others do not wait for it.
template <class Check>
Settings settings_unless_refused(const char* call, Communicator& parent, const comm_config_t* config, Check check) {
    try {
        check();
        return settings_of_part(parent, config);
    } catch (const Error& error) {
        dispatch_refusal(parent);
        const CommInfo& info = parent.info();
        throw info.error(error.status(), fmt::format("{} on {}: {}", call, info.mention(info.rank), error.what()));
    }
}

void check_newcomers(const Communicator& parent, int newcomers) {
    if (const int room = COMM_MAX_RANKS - parent.size(); newcomers < 0 || newcomers > room)
        throw Error(COMM_ERR_ARGUMENT, "newcomers is {}, but must be 0 to {}", newcomers, room);
    if (newcomers > 0 && join::contact_ranks(parent.info()).empty())
        throw Error(COMM_ERR_ARGUMENT, "no newcomer can find the job, since COMM_JOB_FILE was not set in its init");
}

// What both kinds of shrink have in common. `shrink` is given the parent, and returns the survivors.
template <class Shrink>
comm_status_t shrink_with(const char* function, comm_t comm, comm_t* survivors, Shrink shrink) {
    return guarded([&] {
        required(survivors, "survivors") = nullptr;
        Communicator& parent = communicator(comm);
        check_not_grouped(parent, function);
        try {
            CallbackQueue::check_may_wait();
            *survivors = shrink(parent).release();
        } catch (const std::bad_alloc&) {
            const Job::Lock lock = parent.info().job->lock();
            parent.info().job->disconnect();  // so that the others do not wait for this rank
            throw;
        }
    });
}

}  // namespace

comm_status_t comm_init(comm_t* comm, const comm_config_t* config) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        const Settings settings = read_bootstrap_settings(config);
        *comm = init_over_tcp(bootstrap::read_launch_info(bootstrap::read_ancestry(), settings), settings, config);
    });
}

comm_status_t comm_get_unique_id(comm_unique_id_t* id) { return comm_get_unique_id_with(id, nullptr); }

comm_status_t comm_get_unique_id_with(comm_unique_id_t* id, const comm_config_t* config) {
    return guarded([&] {
        required(id, "id") = {};
        *id = bootstrap::make_unique_id(read_bootstrap_settings(config));
    });
}

comm_status_t comm_init_rank(comm_t* comm, int size, const comm_unique_id_t* id, int rank,
                             const comm_config_t* config) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        *comm = init_by_id(size, id, rank, config, {});
    });
}

comm_status_t comm_init_rank_cancellable(comm_t* comm, int size, const comm_unique_id_t* id, int rank,
                                         const comm_config_t* config, comm_cancellation_t cancellation) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        *comm = init_by_id(size, id, rank, config, required(cancellation, "cancellation").source.get_token());
    });
}

comm_status_t comm_cancellation_create(comm_cancellation_t* cancellation) {
    return guarded([&] {
        required(cancellation, "cancellation") = nullptr;
        *cancellation = new comm_cancellation;
    });
}

comm_status_t comm_cancel(comm_cancellation_t cancellation) {
    // A copy, since the init that this ends may free the handle at once.
    return guarded([&] { std::stop_source(required(cancellation, "cancellation").source).request_stop(); });
}

comm_status_t comm_cancellation_free(comm_cancellation_t cancellation) {
    delete cancellation;
    return COMM_OK;
}

comm_status_t comm_init_custom(comm_t* comm, const comm_bootstrap_t* bootstrap, const comm_config_t* config) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        const comm_bootstrap_t& callers = required(bootstrap, "bootstrap");
        required(callers.allgather, "bootstrap->allgather");
        const auto allgather = [&](Bytes mine, MutableBytes all, Duration timeout) {
            const double seconds = timeout == forever ? -1 : to_seconds(timeout);
            const comm_status_t status =
                callers.allgather(callers.context, mine.data(), all.data(), mine.size(), seconds);
            if (status == COMM_ERR_TIMEOUT) {
                throw Error(status, "init timed out after {:g} s on rank {}: not every rank has called it", seconds,
                            callers.rank);
            }
            if (status != COMM_OK) {
                throw Error(status > COMM_OK && status <= COMM_ERR_UNSUPPORTED ? status : COMM_ERR_SYSTEM,
                            "the bootstrap's allgather failed on rank {}: {}", callers.rank,
                            comm_status_string(status));
            }
        };
        *comm = make_communicator(callers.rank, callers.size, allgather, config);
    });
}

comm_status_t comm_split(comm_t comm, int color, int key, comm_t* part, const comm_config_t* config) {
    return guarded([&] {
        if (part != nullptr) *part = nullptr;
        Communicator& parent = communicator(comm);
        breaking_without_memory(parent, "in a split", [&] {
            const Settings settings = settings_unless_refused("split", parent, config, [&] {
                required(part, "part");
                check_not_grouped(parent, "comm_split");
                if (color < COMM_NO_COLOR)
                    throw Error(COMM_ERR_ARGUMENT, "color is {}, but must be 0 or more, or COMM_NO_COLOR", color);
            });
            *part = parent.split(color, key, settings).release();
        });
    });
}

comm_status_t comm_shrink(comm_t comm, comm_t* survivors, const comm_config_t* config) {
    return shrink_with("comm_shrink", comm, survivors,
                       [&](Communicator& parent) { return parent.shrink(settings_of_part(parent, config)); });
}

comm_status_t comm_shrink_excluding(comm_t comm, const int* excluded, int count, comm_t* survivors,
                                    const comm_config_t* config) {
    return shrink_with("comm_shrink_excluding", comm, survivors, [&](Communicator& parent) {
        return parent.shrink_to(ranks_without(parent, excluded, count), settings_of_part(parent, config));
    });
}

comm_status_t comm_grow(comm_t comm, int newcomers, comm_t* grown, const comm_config_t* config) {
    return guarded([&] {
        if (grown != nullptr) *grown = nullptr;
        Communicator& parent = communicator(comm);
        breaking_without_memory(parent, "in a grow", [&] {
            const Settings settings = settings_unless_refused("grow", parent, config, [&] {
                required(grown, "grown");
                check_not_grouped(parent, "comm_grow");
                check_newcomers(parent, newcomers);
            });
            *grown = Grow(parent, newcomers, settings).run().release();
        });
    });
}

comm_status_t comm_join(comm_t* comm, const comm_config_t* config) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        *comm = join_job(config, {});
    });
}

comm_status_t comm_join_cancellable(comm_t* comm, const comm_config_t* config, comm_cancellation_t cancellation) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        *comm = join_job(config, required(cancellation, "cancellation").source.get_token());
    });
}

comm_status_t comm_abort(comm_t comm) {
    return guarded([&] { communicator(comm).abort(); });
}

comm_status_t comm_revoke(comm_t comm) {
    return guarded([&] { communicator(comm).revoke(); });
}

comm_status_t comm_set_timeout(comm_t comm, double seconds) {
    return guarded([&] {
        Communicator& target = communicator(comm);
        const bool valid = seconds == 0 || seconds >= 1e-3;
        if (!valid) throw Error(COMM_ERR_ARGUMENT, "seconds is {}, and must be 0, or 0.001 or more", seconds);
        target.engine().set_timeout(seconds == 0 ? target.settings().timeout : from_seconds(seconds));
    });
}

comm_status_t comm_flush(comm_t comm) {
    return guarded([&] {
        check_not_grouped(communicator(comm), "comm_flush");
        CallbackQueue::check_may_wait();
        communicator(comm).flush();
    });
}

comm_status_t comm_destroy(comm_t comm) {
    return guarded([&] {
        // A forked child's copy has no threads to stop, and its shared memory is still the parent's.
        if (comm == nullptr || any_communicator(comm).inherited()) return;
        check_not_grouped(communicator(comm), "comm_destroy");
        CallbackQueue::check_may_wait();
        std::unique_ptr<Communicator>(&communicator(comm))->close();
    });
}
