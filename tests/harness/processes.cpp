#include "tests/harness/processes.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <iostream>
#include <thread>

#include "tests/listener.hpp"

namespace harness {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// doctest tells only its reporters that an assertion failed.
struct FailureListener : Listener {
    static std::atomic<bool>& failed() {
        static std::atomic<bool> flag;
        return flag;
    }

    using Listener::Listener;
    void log_assert(const doctest::AssertData& data) override {
        if (data.m_failed && (data.m_at & doctest::assertType::is_warn) == 0) failed() = true;
    }
    void log_message(const doctest::MessageData& data) override {
        if ((data.m_severity & doctest::assertType::is_warn) == 0) failed() = true;
    }
};
REGISTER_LISTENER("failures", 0, FailureListener);

// NOLINTBEGIN(concurrency-mt-unsafe): a rank has one thread before its body runs, and none of its own after.
[[noreturn]] void be_rank(const Job& job, Process process, const std::function<void(Process&)>& body) {
    // doctest's handlers would report the end of the whole run.
    for (const int number : {SIGINT, SIGILL, SIGFPE, SIGSEGV, SIGTERM, SIGABRT}) std::signal(number, SIG_DFL);
    // Whole lines, at once: the rank may be killed at any moment.
    setvbuf(stdout, nullptr, _IOLBF, 0);

    // Shorter than the watchdog, so that the library names whom a stuck call waits for.
    setenv("COMM_TIMEOUT", "2min", 0);
    Environment environment = job.environment_of ? job.environment_of(process.rank) : Environment{};
    environment.insert(job.environment.begin(), job.environment.end());
    for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);

    FailureListener::failed() = false;
    try {
        INFO("rank ", process.rank, " of ", process.size);
        if (job.prepare) job.prepare(process.rank);
        body(process);
    } catch (const std::exception& error) {
        process.note(fmt::format("threw: {}", error.what()));
        FailureListener::failed() = true;
    } catch (...) {
        FailureListener::failed() = true;
    }
    // Not _exit: the sanitizers look for leaks, and set the status, on the way out.
    std::exit(FailureListener::failed() ? 1 : 0);
}
// NOLINTEND(concurrency-mt-unsafe)

class Supervisor {
public:
    Supervisor(const Job& job, const Meeting& meeting) : job_(job), meeting_(meeting) {}

    void adopt(int rank, pid_t pid) {
        if (pid < 0) report(rank, "could not be forked");
        if (pid > 0) running_[rank] = pid;
    }

    std::string finish() {
        auto deadline = Clock::now() + job_.watchdog;
        const auto awaited = [&](const auto& entry) { return !is_victim(entry.first); };
        while (std::ranges::any_of(running_, awaited) && Clock::now() < deadline) {
            std::this_thread::sleep_for(3ms);
            std::erase_if(running_, [&](const auto& entry) { return reap(entry.first, entry.second); });
            // The others get a moment to say what they saw.
            if (!failures_.empty()) deadline = std::min(deadline, Clock::now() + 2s);
        }
        const char* fate = failures_.empty() ? "outlived the watchdog" : "was still running";
        for (const auto& [rank, pid] : running_) {
            if (reap(rank, pid)) continue;
            kill(pid, SIGKILL);
            waitpid(pid, nullptr, 0);
            if (!is_victim(rank)) report(rank, fate);
        }
        return failures_;
    }

private:
    [[nodiscard]] bool is_victim(int rank) const { return std::ranges::count(job_.victims, rank) != 0; }

    bool reap(int rank, pid_t pid) {
        int status = 0;
        if (waitpid(pid, &status, WNOHANG) != pid) return false;
        if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
            report(rank, fmt::format("failed with status {}", WEXITSTATUS(status)));
        } else if (WIFSIGNALED(status) && (!is_victim(rank) || WTERMSIG(status) != SIGKILL)) {
            report(rank, fmt::format("died of signal {}", WTERMSIG(status)));
        }
        return true;
    }

    void report(int rank, std::string_view fate) {
        const std::string note = meeting_.note(rank);
        failures_ += fmt::format("rank {} of {} {}{}{}\n", rank, job_.size, fate, note.empty() ? "" : ": ", note);
    }

    const Job& job_;
    const Meeting& meeting_;
    std::map<int, pid_t> running_;
    std::string failures_;
};

}  // namespace

comm_bootstrap_t Process::bootstrap() {
    const auto gather = [](void* context, const void* mine, void* all, size_t bytes, double timeout) {
        auto& self = *static_cast<Process*>(context);
        return self.meeting_.allgather(self.rank, mine, all, bytes, timeout) ? COMM_OK : COMM_ERR_TIMEOUT;
    };
    return {rank, size, gather, this};
}

void Process::barrier() { allgather(char{}); }

std::string failures_of(const Job& job, const std::function<void(Process&)>& body) {
    Meeting meeting(job.size);
    Supervisor supervisor(job, meeting);
    std::cout.flush();
    std::fflush(nullptr);
    const pid_t parent = getpid();
    for (int rank = 0; rank < job.size; ++rank) {
        const pid_t pid = fork();
        if (pid == 0) {
            // The parent may have died before the request was made.
            if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
            meeting.set_pid(rank, getpid());
            be_rank(job, Process(meeting, rank, job.size), body);
        }
        supervisor.adopt(rank, pid);
    }
    return supervisor.finish();
}

void run_processes(const Job& job, const std::function<void(Process&)>& body) {
    const std::string failures = failures_of(job, body);
    REQUIRE_MESSAGE(failures.empty(), failures);
}

}  // namespace harness
