#include "tests/faults/faults.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <fstream>
#include <utility>

namespace faults {

Comm::Comm(Process& self) {
    REQUIRE_OK(init(self));
    self.barrier();
}

comm_status_t Comm::destroy() { return comm_destroy(std::exchange(handle, nullptr)); }

comm_status_t Comm::init(Process& self, const std::function<void(std::span<std::byte>)>& after_allgather) {
    struct Context {
        comm_bootstrap_t plain;
        const std::function<void(std::span<std::byte>)>& after_allgather;
    } context{self.bootstrap(), after_allgather};
    const auto allgather = [](void* erased, const void* mine, void* all, size_t bytes, double /*timeout*/) {
        const auto& [plain, after] = *static_cast<Context*>(erased);
        const comm_status_t status = plain.allgather(plain.context, mine, all, bytes, -1);
        if (after) after({static_cast<std::byte*>(all), bytes * static_cast<size_t>(plain.size)});
        return status;
    };
    const comm_bootstrap_t bootstrap{self.rank, self.size, allgather, &context};
    return comm_init_custom(&handle, &bootstrap, nullptr);
}

void Comm::copy(comm_t parent, const char* timeout) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.timeout = timeout;
    REQUIRE_OK(comm_split(parent, 0, 0, &handle, &config));
}

Tally::Tally() {
    void* const page = mmap(nullptr, sizeof *count_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED);
    count_ = new (page) std::atomic<int>(0);
}

Tally::~Tally() { munmap(count_, sizeof *count_); }

void Tally::await(int count) const {
    while (*count_ < count) sleep_for(5ms);
}

void Tally::meet(int count) const {
    add();
    await(count);
}

unsigned number_from(const char* variable, unsigned otherwise) {
    const char* const text = std::getenv(variable);
    return text == nullptr ? otherwise : static_cast<unsigned>(std::stoul(text));
}

void side_by_side(size_t count, const std::function<void(size_t)>& body) {
    harness::run_processes({.size = static_cast<int>(count), .watchdog = 60min},
                           [&](Process& lane) { body(static_cast<size_t>(lane.rank)); });
}

void on_each_transport(const std::function<void()>& test) {
    const char* const chosen = std::getenv("FAULTS_TRANSPORT");
    const auto transports = chosen != nullptr ? std::vector{chosen} : std::vector{"shm", "tcp"};
    side_by_side(transports.size(), [&](size_t index) {
        INFO("on ", std::string(transports[index]));
        setenv("COMM_TRANSPORTS", transports[index], 1);
        test();
    });
}

void run_on_each_transport(const Job& job, const std::function<void(Process&)>& body) {
    on_each_transport([&] { harness::run_processes(job, body); });
}

void signal_after(int signal, microseconds delay, std::chrono::seconds repeat) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = signal;
    timer_t timer{};
    const itimerspec when{{repeat.count(), 0}, {delay.count() / 1'000'000, delay.count() % 1'000'000 * 1000 + 1}};
    REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    REQUIRE(timer_settime(timer, 0, &when, nullptr) == 0);
}

// The thaw is set first, since the process may stop at once, and repeats, since it may stop late.
void freeze_after(microseconds delay, microseconds duration) {
    signal_after(SIGCONT, delay + duration, 1s);
    signal_after(SIGSTOP, delay);
}

void die() {
    kill(getpid(), SIGKILL);
    idle();
}

void idle() {
    while (true) pause();
}

void capture_log() { REQUIRE(dup2(memfd_create("log", MFD_CLOEXEC), STDERR_FILENO) == STDERR_FILENO); }

std::string first_logged() {
    std::string line;
    std::getline(std::ifstream("/proc/self/fd/2"), line);
    return line;
}

std::string named(int rank) { return "rank " + std::to_string(rank) + " ("; }

comm_status_t sum(comm_t comm, size_t count) {
    const int size = comm_get_size(comm);
    const std::vector<int32_t> mine(count, comm_get_rank(comm) + 1);
    std::vector<int32_t> total(count);
    const comm_status_t status = comm_allreduce(mine.data(), total.data(), count, COMM_INT32, COMM_SUM, comm, nullptr);
    if (status == COMM_OK) REQUIRE((total == std::vector<int32_t>(count, size * (size + 1) / 2)));
    return status;
}

comm_status_t sum_until_failure(comm_t comm, size_t count) {
    while (true) {
        if (const comm_status_t status = sum(comm, count); status != COMM_OK) return status;
    }
}

void exercise(comm_t comm) {
    for (const size_t count : {1U, 3000U, 300'000U}) REQUIRE_OK(sum(comm, count));
    const int rank = comm_get_rank(comm);
    const int size = comm_get_size(comm);
    const int behind = (rank + size - 1) % size;

    constexpr size_t count = 50'000;
    void* pooled = nullptr;
    REQUIRE_OK(comm_mem_alloc(2 * count * sizeof(int32_t), COMM_HOST, &pooled));
    const std::span out(static_cast<int32_t*>(pooled), count);
    const std::span in(out.data() + count, count);
    std::ranges::fill(out, rank + 1);
    REQUIRE_OK(comm_group_start());
    REQUIRE_OK(comm_send(out.data(), count, COMM_INT32, (rank + 1) % size, 0, comm, nullptr));
    REQUIRE_OK(comm_recv(in.data(), count, COMM_INT32, behind, 0, comm, nullptr));
    REQUIRE_OK(comm_group_end(nullptr));
    CHECK(std::ranges::count(in, behind + 1) == count);
    REQUIRE_OK(comm_mem_free(pooled));
}

comm_status_t await_failure(comm_t comm) {
    while (comm_async_error(comm) == COMM_OK) sleep_for(10ms);
    return comm_async_error(comm);
}

void check_survivors(comm_t comm, int old_rank, const std::vector<int>& old_ranks) {
    REQUIRE(comm_get_size(comm) == std::ssize(old_ranks));
    for (size_t rank = 0; rank < old_ranks.size(); ++rank) {
        CHECK(comm_get_parent_rank(comm, static_cast<int>(rank)) == old_ranks[rank]);
    }
    CHECK(comm_get_parent_rank(comm, comm_get_rank(comm)) == old_rank);
    REQUIRE_OK(sum(comm, 1));
    REQUIRE_OK(sum(comm, 100'000));
}

}  // namespace faults
