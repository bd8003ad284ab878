// comm-failures: times how long each kind of failure takes to reach the last rank. docs/failures.md has its figures.
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/filter.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <system_error>
#include <thread>

#include "tools/common/job.hpp"
#include "tools/common/words.hpp"

namespace comm::tools {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;

constexpr int most_ranks = 256;
constexpr int default_ranks = 8;

comm_status_t allreduce(comm_t comm, size_t count = 1024, comm_op_t op = COMM_SUM) {
    std::array<float, 1024> values{};
    return comm_allreduce(values.data(), values.data(), count, COMM_FLOAT32, op, comm, nullptr);
}

// Ranks that each wait for a different root send nothing, so only their control threads can find the mismatch.
comm_status_t await_broadcast(comm_t comm, int root) {
    int value = 0;
    const comm_status_t status = comm_broadcast(&value, &value, 1, COMM_INT32, root, comm, nullptr);
    return status == COMM_OK ? comm_barrier(comm) : status;
}

// As if this process's host had lost its cable, with no privilege: its sockets drop every packet, and send none.
void cut_off() {
    sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    const sock_fprog filter{1, &drop};
    const int off = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        if (!entry.is_socket()) continue;
        const int socket = std::stoi(entry.path().filename());
        if ((fcntl(socket, F_GETFD) & FD_CLOEXEC) == 0) continue;  // inherited, so not the library's
        setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &off, sizeof off);
        setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
    }
    raise(SIGSTOP);
}

struct Failure {
    std::string_view name;
    void (*commit)(comm_t);  // what rank 0 does
    comm_status_t status;
    Duration limit;
    comm_status_t (*wait)(comm_t) = [](comm_t comm) { return allreduce(comm); };  // what the others are in
    // With either, the time runs until the first allreduce on the new communicator is done.
    bool shrinks = false;
    bool grows = false;  // back to the full size, by a newcomer that already waits
    size_t rounds = 5;
    bool tcp_only = false;
};

constexpr Duration timeout = 2s;
constexpr const char* timeout_text = "2s";

const std::array failures{
    Failure{"kill", [](comm_t) { raise(SIGKILL); }, COMM_ERR_PEER_LOST, 1s},
    Failure{.name = "kill-shrink",
            .commit = [](comm_t) { raise(SIGKILL); },
            .status = COMM_ERR_PEER_LOST,
            .limit = 1s,
            .shrinks = true},
    Failure{.name = "kill-grow",
            .commit = [](comm_t) { raise(SIGKILL); },
            .status = COMM_ERR_PEER_LOST,
            .limit = 1s,
            .shrinks = true,
            .grows = true},
    Failure{"leave", [](comm_t comm) { comm_destroy(comm); }, COMM_ERR_PEER_LOST, 1s},
    Failure{"abort", [](comm_t comm) { comm_abort(comm); }, COMM_ERR_ABORTED, 100ms},
    Failure{"count", [](comm_t comm) { allreduce(comm, 1000); }, COMM_ERR_MISMATCH, 3s},
    Failure{"collective", [](comm_t comm) { comm_barrier(comm); }, COMM_ERR_MISMATCH, 3s},
    Failure{"root", [](comm_t comm) { await_broadcast(comm, 1); }, COMM_ERR_MISMATCH, 3s,
            [](comm_t comm) { return await_broadcast(comm, 0); }},
    Failure{"refusal", [](comm_t comm) { allreduce(comm, 1024, COMM_BAND); }, COMM_ERR_MISMATCH, 3s},
    Failure{"late", [](comm_t) {}, COMM_ERR_TIMEOUT, timeout + 1s},
    Failure{"freeze", [](comm_t) { raise(SIGSTOP); }, COMM_ERR_TIMEOUT, timeout + 1s},
    Failure{.name = "cut",
            .commit = [](comm_t) { cut_off(); },
            .status = COMM_ERR_PEER_LOST,
            .limit = 60s,
            .rounds = 1,
            .tcp_only = true},
};

// Shared by a round's processes.
struct Board {
    comm_unique_id_t id;
    std::atomic<bool> has_id;
    pid_t supervisor = getpid();
    std::atomic<int> ready;
    std::atomic<Clock::time_point> committed;
    std::array<Clock::time_point, most_ranks + 1> reached;  // the last is a newcomer's
    std::atomic<int> done;
    std::atomic<bool> spoiled;  // a rank met something else than the failure
};

template <class Condition>
void await(Condition condition) {
    while (!condition()) std::this_thread::sleep_for(1ms);
}

std::filesystem::path job_file_of(const Board& board) {
    return std::filesystem::temp_directory_path() / fmt::format("comm-failures-{}.job", board.supervisor);
}

comm_t init(Board& board, int rank, int size, const comm_config_t& config) {
    if (rank == 0) {
        check(comm_get_unique_id(&board.id));
        board.has_id = true;
    }
    await([&] { return board.has_id.load(); });
    comm_t comm = nullptr;
    check(comm_init_rank(&comm, size, &board.id, rank, &config));
    check(allreduce(comm));
    ++board.ready;
    await([&] { return board.ready == size; });
    return comm;
}

void finish(Board& board, int rank) {
    board.reached.at(static_cast<size_t>(rank)) = Clock::now();
    ++board.done;
}

void be_newcomer(Board& board, int size, const comm_config_t& config) {
    await([&] { return board.ready == size; });
    comm_t comm = nullptr;
    check(comm_join(&comm, &config));
    check(allreduce(comm));
    finish(board, size);
}

void be_rank(Board& board, int rank, int size, const Failure& failure, const char* transport) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.transports = transport;
    config.timeout = failure.status == COMM_ERR_TIMEOUT ? timeout_text : "none";
    const std::string job_file = job_file_of(board);
    if (failure.grows) config.job_file = job_file.c_str();
    if (rank == size) return be_newcomer(board, size, config);
    comm_t comm = init(board, rank, size, config);
    if (rank == 0) {
        // By then the others are asleep. A timeout runs from the start of their wait, though.
        if (failure.status != COMM_ERR_TIMEOUT) std::this_thread::sleep_for(20ms);
        board.committed = Clock::now();
        return failure.commit(comm);
    }
    const comm_status_t status = failure.wait(comm);
    if (status != failure.status || std::string_view(comm_last_error()).find("rank 0 (") == std::string_view::npos) {
        throw std::runtime_error(fmt::format("{}: {}", comm_status_string(status), comm_last_error()));
    }
    if (failure.shrinks) {
        check(comm_shrink(comm, &comm, nullptr));
        if (failure.grows) check(comm_grow(comm, 1, &comm, nullptr));
        check(allreduce(comm));
    }
    finish(board, rank);
}

// The library's warnings are hidden, since every failure here is meant.
void be_quiet_rank(Board& board, int rank, int size, const Failure& failure, const char* transport) {
    const int standard_error = dup(STDERR_FILENO);
    dup2(memfd_create("warnings", MFD_CLOEXEC), STDERR_FILENO);
    try {
        be_rank(board, rank, size, failure, transport);
    } catch (const std::exception& error) {
        dup2(standard_error, STDERR_FILENO);
        fmt::print(stderr, "comm-failures: rank {}: {}\n", rank, error.what());
        board.spoiled = true;
    }
}

// Owns a rank's process, which stays until then, so that no rank learns anything from another's exit.
class Child {
public:
    explicit Child(const std::function<void()>& body) : pid_(fork()) {
        if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a rank");
        if (pid_ > 0) return;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        body();
        while (true) pause();
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() {
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }

private:
    pid_t pid_;
};

Duration time_round(int size, const Failure& failure, const char* transport) {
    void* const page = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "cannot share memory");
    const auto unmap = [](Board* mapped) { munmap(mapped, sizeof(Board)); };
    const std::unique_ptr<Board, decltype(unmap)> board(new (page) Board{}, unmap);

    std::fflush(stdout);
    const int processes = failure.grows ? size + 1 : size;
    std::vector<std::unique_ptr<Child>> ranks(static_cast<size_t>(processes));
    for (int rank = 0; std::unique_ptr<Child>& child : ranks) {
        child = std::make_unique<Child>([&] { be_quiet_rank(*board, rank, size, failure, transport); });
        ++rank;
    }
    const auto deadline = Clock::now() + failure.limit + 60s;
    await([&] { return board->done == processes - 1 || board->spoiled || Clock::now() > deadline; });
    std::filesystem::remove(job_file_of(*board));
    if (board->done < processes - 1)
        throw std::runtime_error(fmt::format("'{}' did not reach every rank", failure.name));
    return std::ranges::max(board->reached) - board->committed.load();
}

std::string usage() {
    std::string text = fmt::format(
        "usage: comm-failures [--limit=MS] [--transports=LIST] [RANKS] [FAILURE...]\n"
        "  MS       the milliseconds that any failure may take; by default each has a limit of its own\n"
        "  LIST     the transports to time, one after another; the default is shm,tcp\n"
        "  RANKS    2 to {}; the default is {}\n  FAILURE ",
        most_ranks, default_ranks);
    for (const Failure& failure : failures) text += fmt::format(" {}", failure.name);
    return text + "; the default is all";
}

// Prints a row, and says whether it is within the limit.
bool measure(int size, const Failure& failure, const char* transport, Duration limit) {
    std::vector<Duration> times(failure.rounds);
    for (Duration& time : times) time = time_round(size, failure, transport);
    std::ranges::sort(times);
    const bool within = times.back() <= limit;
    const auto milliseconds = [](Duration time) { return std::chrono::duration<double, std::milli>(time).count(); };
    fmt::print("{:<13}{:<10}{:>7}{:>10.1f}{:>10.1f}{:>8.0f}{}\n", failure.name, transport, times.size(),
               milliseconds(times[times.size() / 2]), milliseconds(times.back()), milliseconds(limit),
               within ? "" : "  over");
    return within;
}

// A whole number from `least` to `most`, with nothing after it.
std::optional<int> number_in(const std::string& text, int least, int most) {
    int number = 0;
    const char* const end = text.data() + text.size();
    if (std::from_chars(text.data(), end, number) != std::from_chars_result{end, {}}) return {};
    return number >= least && number <= most ? std::optional(number) : std::nullopt;
}

int run(std::span<char*> arguments) {
    int size = default_ranks;
    std::optional<Duration> limit;
    std::vector<std::string> transports{"shm", "tcp"};
    std::vector<Failure> chosen;
    for (const std::string argument : arguments) {
        if (argument == "-h" || argument == "--help") {
            fmt::print("{}\n", usage());
            return 0;
        }
        constexpr std::string_view limit_flag = "--limit=";
        constexpr std::string_view transports_flag = "--transports=";
        const auto milliseconds = argument.starts_with(limit_flag)
                                      ? number_in(argument.substr(limit_flag.size()), 0, 3'600'000)
                                      : std::nullopt;
        if (const auto* const found = std::ranges::find(failures, argument, &Failure::name); found != failures.end()) {
            chosen.push_back(*found);
        } else if (milliseconds) {
            limit = std::chrono::milliseconds(*milliseconds);
        } else if (argument.starts_with(transports_flag) && argument.size() > transports_flag.size()) {
            const std::string list = lowered(argument.substr(transports_flag.size()));
            const std::vector<std::string_view> names = split_at_commas(list);
            transports.assign(names.begin(), names.end());
        } else if (const auto ranks = number_in(argument, 2, most_ranks)) {
            size = *ranks;
        } else {
            throw UsageError(fmt::format("cannot take '{}'\n{}", argument, usage()));
        }
    }
    if (chosen.empty()) chosen.assign(failures.begin(), failures.end());

    fmt::print("Milliseconds from rank 0's failure until the last of {} ranks has named it. Timeouts are {}.\n", size,
               timeout_text);
    fmt::print("{:<13}{:<10}{:>7}{:>10}{:>10}{:>8}\n", "failure", "transport", "rounds", "median", "worst", "limit");
    bool within = true;
    for (const Failure& failure : chosen) {
        for (const std::string& transport : transports) {
            if (failure.tcp_only && transport != "tcp") continue;
            within &= measure(size, failure, transport.c_str(), limit.value_or(failure.limit));
        }
    }
    return within ? 0 : 1;
}

}  // namespace
}  // namespace comm::tools

int main(int argc, char** argv) {
    return comm::tools::guarded("comm-failures", [&] { return comm::tools::run({argv + 1, argv + argc}); });
}
