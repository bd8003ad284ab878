#include "tests/faults/chaos/strike.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "tests/faults/chaos/write_trap.hpp"
#include "tests/harness/failing_allocations.hpp"

namespace faults {
namespace {

using harness::Failing;

timer_t timer_for(int signal) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = signal;
    timer_t timer{};
    REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    return timer;
}

void set_timer(timer_t timer, microseconds delay, std::chrono::seconds repeat = {}) {
    const itimerspec when{{repeat.count(), 0}, {delay.count() / 1'000'000, delay.count() % 1'000'000 * 1000 + 1}};
    timer_settime(timer, 0, &when, nullptr);
}

}  // namespace

Strike::Strike(const Round& round, Board& board, Process& self, const Hosts* hosts)
    : round_(round), board_(board), self_(self), countdown_(timer_for(SIGUSR1)), thaw_(timer_for(SIGCONT)) {
    if (hosts != nullptr) fork_cutter(*hosts);
    current = this;
    std::signal(SIGUSR1, [](int /*signal*/) { land(); });
}

Strike::~Strike() {
    std::signal(SIGUSR1, SIG_IGN);
    harness::stop_failing_allocations();
    timer_delete(countdown_);
    timer_delete(thaw_);
    board_.strike_over = true;
    if (cutter_ < 0) return;
    close(to_cutter_);
    int status = 1;
    waitpid(cutter_, &status, 0);
    CHECK_MESSAGE(status == 0, "the cable could not be pulled");
}

// A thread could not do it: the one that is struck may hold a lock that a fork waits for.
void Strike::fork_cutter(const Hosts& hosts) {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    cutter_ = fork();
    REQUIRE(cutter_ >= 0);
    to_cutter_ = ends[0];
    close(ends[cutter_ == 0 ? 0 : 1]);
    if (cutter_ > 0) return;
    try {
        if (char order = 0; recv(ends[1], &order, 1, 0) == 1) hosts.unplug(1);
    } catch (...) {
        _exit(1);
    }
    _exit(0);
}

void Strike::enter(Phase phase) {
    phase_ = phase;
    if (phase != round_.aim || entries_++ != round_.passed_over || board_.struck) return;
    if (round_.pages) {
        return trap_segment_write(*round_.pages, [] {
            current.load()->board_.in_mid_write = true;
            land();
        });
    }
    if (!round_.allocations) return set_timer(countdown_, round_.delay);
    const Failing failing = round_.fault == Fault::one_allocation    ? Failing::once
                            : round_.fault == Fault::all_allocations ? Failing::from_then_on
                                                                     : Failing::never;
    harness::fail_allocation(*round_.allocations, failing, land);
}

void Strike::conclude() {
    if (!round_.fails_allocations()) {
        land();
        await([&] { return board_.strike_over.load(); });  // on another thread
    } else if (board_.struck || harness::stop_failing_allocations()) {
        board_.victim_gone = true;
    }
}

// In a signal handler or in operator new, so nothing here may allocate or lock.
void Strike::land() {
    Strike& strike = *current;
    if (strike.board_.struck.exchange(true)) return;
    const int saved_errno = errno;
    strike.board_.landed = strike.phase_.load();
    strike.bring_fault();
    strike.board_.strike_over = true;
    errno = saved_errno;
}

void Strike::bring_fault() {
    if (round_.fault == Fault::kill) {
        board_.victim_gone = !round_.aims_at_last_destroy();
        board_.of(self_.rank).stopped = true;
        die();
    } else if (round_.fault == Fault::cut) {
        char order = 0;
        send(to_cutter_, &order, 1, MSG_NOSIGNAL);
        recv(to_cutter_, &order, 1, 0);  // until it has exited
    } else if (round_.fault == Fault::suspend_job) {
        signal_peers(SIGSTOP);
        const auto since = std::chrono::steady_clock::now();
        stop_for_duration();
        board_.job_suspended = std::chrono::duration_cast<microseconds>(std::chrono::steady_clock::now() - since);
        signal_peers(SIGCONT);
    } else if (!round_.fails_allocations()) {
        stop_for_duration();
    }
}

// The thaw repeats, since the process may stop late.
void Strike::stop_for_duration() {
    set_timer(thaw_, round_.duration, 1s);
    raise(SIGSTOP);
}

// They stay until the strike is over, so that their pids are still theirs.
void Strike::signal_peers(int signal) {
    for (int peer = 0; peer < round_.size; ++peer) {
        if (peer != self_.rank && peer != round_.casualty) kill(self_.pid_of(peer), signal);
    }
}

}  // namespace faults
