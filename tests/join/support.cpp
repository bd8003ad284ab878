#include "tests/join/support.hpp"

#include <utility>

namespace growing {

void run(int members, faults::Job job, const std::function<void(Process&, Comm&, const Folder&)>& body) {
    const Folder folder;
    job.environment["COMM_JOB_FILE"] = folder.file();
    harness::run_processes(job, [&](Process& self) {
        comm_unique_id_t id{};
        if (self.rank == 0) REQUIRE_OK(comm_get_unique_id(&id));
        id = self.allgather(id).front();
        Comm comm;
        if (self.rank < members) REQUIRE_OK(comm_init_rank(&comm.handle, members, &id, self.rank, nullptr));
        self.barrier();
        body(self, comm, folder);
    });
}

comm_config_t with_timeout(const char* timeout) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.timeout = timeout;
    return config;
}

comm_status_t grow(Comm& comm, int newcomers, const char* timeout) {
    const comm_config_t config = with_timeout(timeout);
    comm_t grown = nullptr;
    const comm_status_t status = comm_grow(comm, newcomers, &grown, &config);
    CHECK((grown != nullptr) == (status == COMM_OK));
    if (status == COMM_OK) comm_destroy(std::exchange(comm.handle, grown));
    return status;
}

comm_status_t shrink(Comm& comm) {
    comm_t survivors = nullptr;
    const comm_status_t status = comm_shrink(comm, &survivors, nullptr);
    if (status == COMM_OK) comm_destroy(std::exchange(comm.handle, survivors));
    return status;
}

void check_grown(comm_t comm, int members, int newcomers) {
    REQUIRE(comm_get_size(comm) == members + newcomers);
    for (int rank = 0; rank < members + newcomers; ++rank)
        CHECK(comm_get_parent_rank(comm, rank) == (rank < members ? rank : -1));
    faults::exercise(comm);
}

faults::Job logging(int size, std::vector<int> victims) {
    return {.size = size,
            .environment = {{"COMM_DEBUG", "info"}},
            .victims = std::move(victims),
            .prepare = [](int /*rank*/) { faults::capture_log(); }};
}

void await_halt(pid_t pid) {
    const auto runs = [&] {
        const std::string status = comm::contents_of("/proc/" + std::to_string(pid) + "/stat");
        return !status.empty() && status.find(") T") == std::string::npos && status.find(") Z") == std::string::npos;
    };
    while (runs()) sleep_for(5ms);
}

void await_newcomers(int count) {
    const auto seen = [] {
        const std::string log = comm::contents_of("/proc/self/fd/2");
        int lines = 0;
        for (size_t at = log.find("waits to join"); at != std::string::npos; at = log.find("waits to join", at + 1))
            ++lines;
        return lines;
    };
    while (seen() < count) sleep_for(5ms);
}

}  // namespace growing
