#include "tools/common/local_ranks.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <system_error>
#include <thread>

#include "tools/common/job.hpp"

namespace comm::tools {
namespace {

using namespace std::chrono_literals;

// After a failure the other ranks get this long to say what they saw.
constexpr auto grace = 3s;

[[noreturn]] void fail(const char* action) { throw std::system_error(errno, std::generic_category(), action); }

// Rank 0 makes the id, since that may open a socket that a fork would lose, and writes a copy for each other rank.
class IdPipe {
public:
    IdPipe() {
        if (pipe(ends_.data()) != 0) fail("cannot make a pipe");
    }
    IdPipe(const IdPipe&) = delete;
    IdPipe& operator=(const IdPipe&) = delete;
    ~IdPipe() {
        for (const int end : ends_) close(end);
    }

    [[nodiscard]] comm_unique_id_t share(int rank, int size) const {
        comm_unique_id_t id{};
        constexpr auto whole = static_cast<ssize_t>(sizeof(id));
        if (rank != 0) {
            if (read(ends_[0], &id, sizeof(id)) != whole) fail("cannot read the unique id");
            return id;
        }
        check(comm_get_unique_id(&id));
        for (int peer = 1; peer < size; ++peer) {
            if (write(ends_[1], &id, sizeof(id)) != whole) fail("cannot pass on the unique id");
        }
        return id;
    }

private:
    std::array<int, 2> ends_{};
};

// Owns the ranks' processes.
class Children {
public:
    explicit Children(std::string_view tool) : tool_(tool) {
        // If it was inherited as ignored, exit statuses would be lost.
        std::signal(SIGCHLD, SIG_DFL);
    }
    Children(const Children&) = delete;
    Children& operator=(const Children&) = delete;
    ~Children() {
        for (const auto& [pid, rank] : ranks_) kill(pid, SIGKILL);
        for (const auto& [pid, rank] : ranks_) waitpid(pid, nullptr, 0);
    }

    void start(int rank, const std::function<int()>& body) {
        const pid_t parent = getpid();
        const pid_t pid = fork();
        if (pid < 0) fail("cannot start a rank");
        if (pid > 0) {
            ranks_.emplace(pid, rank);
            return;
        }
        // The parent may have died before the request was made.
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(EXIT_FAILURE);
        // NOLINTNEXTLINE(concurrency-mt-unsafe): unlike _exit, it lets the sanitizers and profilers report.
        std::exit(guarded(fmt::format("{} [rank {}]", tool_, rank), body));
    }

    int wait() {
        int status = 0;
        while (!ranks_.empty() && status == 0) status = reap(0);
        const auto deadline = std::chrono::steady_clock::now() + grace;
        while (!ranks_.empty() && std::chrono::steady_clock::now() < deadline) {
            const size_t running = ranks_.size();
            reap(WNOHANG);
            if (ranks_.size() == running) std::this_thread::sleep_for(10ms);
        }
        return status;
    }

private:
    // The exit status of the next rank to end, as a shell gives it, or 0 if none did.
    int reap(int flags) {
        int status = 0;
        const pid_t pid = waitpid(-1, &status, flags);
        if (pid < 0 && errno != EINTR) fail("cannot wait for the ranks");
        const auto ended = ranks_.extract(pid);
        if (!ended) return 0;
        if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
        fmt::print(stderr, "{}: rank {} (pid {}) was killed by signal {}\n", tool_, ended.mapped(), pid,
                   WTERMSIG(status));
        return 128 + WTERMSIG(status);
    }

    std::string_view tool_;
    std::map<pid_t, int> ranks_;
};

}  // namespace

int run_local_ranks(std::string_view tool, int size, const RankMain& rank_main) {
    const IdPipe id;
    Children children(tool);
    for (int rank = 0; rank < size; ++rank) children.start(rank, [&] { return rank_main(rank, id.share(rank, size)); });
    return children.wait();
}

}  // namespace comm::tools
