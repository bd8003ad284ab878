#include "tools/common/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "tools/common/local_ranks.hpp"

#ifdef COMM_TOOLS_HAVE_MPI
#include <comm/mpi.h>
#endif

namespace comm::tools {
namespace {

using Body = std::function<int(const Job&)>;

int run_rank(std::string_view tool, const Job& job, const Body& body) {
    const std::string speaker = fmt::format("{} [rank {}]", tool, job.rank());
    bool finished = false;
    const int status = guarded(speaker, [&] {
        const int verdict = body(job);
        finished = true;
        return verdict;
    });
    // The peers may be waiting in a call that this rank will never make.
    if (!finished) comm_abort(job.comm());
    if (comm_destroy(job.comm()) == COMM_OK || !finished) return status;
    fmt::print(stderr, "{}: {}\n", speaker, comm_last_error());
    return EXIT_FAILURE;
}

#ifdef COMM_TOOLS_HAVE_MPI
// Under the launcher of another MPI than this one, MPI_Init would make each rank a job of its own.
bool launched_by_our_mpi() {
#ifdef OPEN_MPI
    return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
#else
    return std::getenv("PMI_SIZE") != nullptr;
#endif
}

int run_mpi_rank(std::string_view tool, const Body& body) {
    int threading = 0;
    if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threading) != MPI_SUCCESS) {
        throw std::runtime_error("cannot start MPI");
    }
    comm_t comm = nullptr;
    check(comm_init_mpi(&comm, MPI_COMM_WORLD, nullptr));
    const int status = run_rank(tool, Job(comm, "comm_init_mpi"), body);
    // MPI_Finalize waits for every rank, even a frozen one. Leaving without it makes the launcher end the job.
    if (status == EXIT_SUCCESS) MPI_Finalize();
    return status;
}
#endif

}  // namespace

void check(comm_status_t status) {
    if (status != COMM_OK) throw std::runtime_error(comm_last_error());
}

std::string library_version() {
    const int version = comm_get_version();
    return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

int guarded(std::string_view speaker, const std::function<int()>& body) {
    try {
        return body();
    } catch (const std::exception& error) {
        fmt::print(stderr, "{}: {}\n", speaker, error.what());
        return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : EXIT_FAILURE;
    }
}

std::vector<std::string> Job::gather_text(std::string mine) const {
    const std::vector<size_t> lengths = gather(mine.size());
    const size_t longest = std::ranges::max(lengths);
    mine.resize(longest);
    std::string joined(longest * lengths.size(), '\0');
    check(comm_allgather(mine.data(), joined.data(), longest, COMM_UINT8, comm_, nullptr));
    std::vector<std::string> all;
    all.reserve(lengths.size());
    for (const size_t length : lengths) all.push_back(joined.substr(all.size() * longest, length));
    return all;
}

int run_job(std::string_view tool, int local_ranks, const Body& body) {
    // A tool is often run in a live job's environment, and must not replace that job's file.
    unsetenv("COMM_JOB_FILE");  // NOLINT(concurrency-mt-unsafe): no other thread has started
    comm_t comm = nullptr;
    if (local_ranks > 0) {
        return run_local_ranks(tool, local_ranks, [&](int rank, const comm_unique_id_t& id) {
            check(comm_init_rank(&comm, local_ranks, &id, rank, nullptr));
            return run_rank(tool, Job(comm, "comm_init_rank"), body);
        });
    }
#ifdef COMM_TOOLS_HAVE_MPI
    if (launched_by_our_mpi()) return run_mpi_rank(tool, body);
#endif
    check(comm_init(&comm, nullptr));
    return run_rank(tool, Job(comm, "comm_init"), body);
}

int run_threads(std::string_view tool, const Job& processes, int threads, const Body& body) {
    const int size = processes.size() * threads;
    if (size > COMM_MAX_RANKS) throw UsageError(fmt::format("{} ranks are over the limit of {}", size, COMM_MAX_RANKS));
    comm_unique_id_t id{};
    if (processes.rank() == 0) check(comm_get_unique_id(&id));
    check(comm_broadcast(&id, &id, sizeof id, COMM_UINT8, 0, processes.comm(), nullptr));
    const auto rank_main = [&](int rank) {
        comm_t comm = nullptr;
        check(comm_init_rank(&comm, size, &id, rank, nullptr));
        return run_rank(tool, Job(comm, "comm_init_rank"), body);
    };
    std::vector<std::future<int>> ranks(static_cast<size_t>(threads));
    for (int rank = processes.rank() * threads; std::future<int>& each : ranks) {
        each = std::async(std::launch::async, rank_main, rank++);
    }
    int status = EXIT_SUCCESS;
    for (std::future<int>& each : ranks) status = std::max(status, each.get());
    return status;
}

void run_and_destroy(const Job& job, const std::function<void(const Job&)>& body) {
    try {
        body(job);
    } catch (...) {
        comm_abort(job.comm());
        comm_destroy(job.comm());
        throw;
    }
    check(comm_destroy(job.comm()));
}

}  // namespace comm::tools
