#include "tests/faults/chaos/player.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <numeric>
#include <utility>

#include "tests/faults/chaos/strike.hpp"
#include "tests/faults/chaos/workload.hpp"
#include "tests/harness/failing_allocations.hpp"

namespace faults {
namespace {

using Stopwatch = std::chrono::steady_clock;

bool has(std::string_view text, std::string_view words) { return text.find(words) != std::string_view::npos; }

// The first process that an error names, after any that only pass the cause on. A link's failure names both its ends.
bool blames(std::string_view error, pid_t pid) {
    constexpr std::string_view passed_on = "never got this communicator: ";
    if (const size_t last = error.rfind(passed_on); last != std::string_view::npos) error.remove_prefix(last);
    const size_t place = error.find(fmt::format("pid {})", pid));
    return place != std::string_view::npos && (place == error.find("pid ") || has(error, " link "));
}

class Player {
public:
    Player(const Round& round, Board& board, Process& self, const Hosts* hosts)
        : round_(round), board_(board), self_(self), report_(board.of(self.rank)) {
        harness::spare_this_thread(true);
        if (self.rank == round.victim) strike_.emplace(round, board, self, hosts);
    }

    void play() {
        report_.began = init();
        const bool unbroken = report_.began && use_job();
        report_.through = true;
        // A shrink would end the calls of ranks that are not there yet.
        if (unbroken) await([&] { return all_are(&Report::through) || comm_async_error(job_) != COMM_OK; });
        if (report_.began) {
            if (self_.rank == round_.casualty) {
                report_.stopped = true;
                die();
            }
            shrink_and_go_on();
        }
        end();
    }

private:
    using Flag = std::atomic<bool> Report::*;

    [[nodiscard]] bool all_are(Flag flag) const {
        return std::all_of(board_.reports.begin(), board_.reports.begin() + round_.size,
                           [&](const Report& report) { return (report.*flag).load(); });
    }

    void enter(Phase phase) {
        if (strike_) strike_->enter(phase);
    }

    // Every call into the library goes through here.
    comm_status_t inside(Phase phase, const Workload::Call& call) {
        self_.note(fmt::format("last in {}", name_of(phase)));
        const microseconds suspended = board_.job_suspended;
        const auto since = Stopwatch::now();
        harness::spare_this_thread(false);
        enter(phase);
        const comm_status_t status = call();
        if (strike_) strike_->leave();
        harness::spare_this_thread(true);
        if (2 * (Stopwatch::now() - since - (board_.job_suspended.load() - suspended)) >= Round::short_timeout)
            report_.waited_long = true;
        if (status != COMM_OK) check_error(phase, status, comm_last_error());
        return status;
    }

    void check_error(Phase phase, comm_status_t status, const std::string& error) {
        INFO(name_of(phase), " gave '", std::string(comm_status_string(status)), "': ", error);
        report_.last_error = {};
        fmt::format_to_n(report_.last_error.data(), report_.last_error.size() - 1, "in {}: {}", name_of(phase), error);
        if (status == COMM_ERR_MISMATCH && round_.miscounter >= 0) {
            CHECK(has(error, "allreduce(2 x int32, sum)"));
            return;
        }
        report_.failed = true;
        const bool names_victim = blames(error, self_.pid_of(round_.victim));
        if (names_victim) report_.named_victim = true;
        if (round_.has_short_timeout()) {
            // A busy machine can make any rank the late one.
            CHECK((status == COMM_ERR_TIMEOUT || status == COMM_ERR_PEER_LOST));
            CHECK(has(error, "rank"));
        } else if (round_.fault == Fault::kill) {
            CHECK(status == COMM_ERR_PEER_LOST);
            CHECK(names_victim);
        } else if (round_.fails_allocations()) {
            const bool no_memory = status == COMM_ERR_SYSTEM && has(error, "out of memory");
            CHECK((no_memory || status == COMM_ERR_PEER_LOST || has(error, "aborted the communicator")));
            CHECK((names_victim || (strike_ && no_memory)));
        } else {
            FAIL_CHECK("a suspension has failed a call");
        }
    }

    // A rank that dies before it has met the others can only be waited for, so only harmless faults come that early.
    bool init() {
        if (round_.fault == Fault::suspend_rank || round_.fault == Fault::suspend_job) {
            comm_unique_id_t id{};
            if (self_.rank == 0) REQUIRE_OK(comm_get_unique_id(&id));
            id = self_.allgather(id).front();
            return inside(Phase::init, [&] { return comm_init_rank(&job_, self_.size, &id, self_.rank, nullptr); }) ==
                   COMM_OK;
        }
        Comm comm;
        const std::function<void(std::span<std::byte>)> met = [&](auto /*peer_infos*/) { enter(Phase::init); };
        const comm_status_t status = inside(Phase::outside, [&] { return comm.init(self_, met); });
        job_ = std::exchange(comm.handle, nullptr);
        return status == COMM_OK;
    }

    // The library's threads block the signal of a trapped write.
    Workload& new_workload(unsigned seed) { return workloads_.emplace_back(seed, !round_.pages); }

    bool make_calls(comm_t comm, Workload& workload) {
        const Workload::Caller caller = [&](const Workload::Call& call) { return inside(Phase::call, call); };
        for (int call = 0; call < Round::calls_in_a_row; ++call) {
            if (workload.next_call(comm, caller) != COMM_OK) return false;
        }
        return true;
    }

    bool barrier(comm_t comm) {
        return inside(Phase::call, [&] { return comm_barrier(comm); }) == COMM_OK;
    }

    void broadcast_last(comm_t comm) {
        if (!round_.broadcasts_last) return;
        const int mine = comm_get_rank(comm) + 7;
        int theirs = 0;
        if (inside(Phase::call, [&] { return comm_broadcast(&mine, &theirs, 1, COMM_INT32, 0, comm, nullptr); }) ==
            COMM_OK)
            CHECK(theirs == 7);
    }

    void destroy(comm_t comm) {
        inside(Phase::destroy, [&] { return comm_destroy(comm); });
    }

    // Whatever becomes of the part, the job's communicator must work or give the cause itself.
    bool use_job() {
        Workload& on_job = new_workload(round_.seed);
        Workload& on_part = new_workload(round_.seed + 1);
        comm_t part = nullptr;
        const auto split = [&] { return comm_split(job_, self_.rank % round_.colors, -self_.rank, &part, nullptr); };
        if (!make_calls(job_, on_job) || inside(Phase::split, split) != COMM_OK) return false;
        if (make_calls(part, on_part)) broadcast_last(part);
        destroy(part);
        if (!make_calls(job_, on_job) || !barrier(job_)) return false;
        if (round_.miscounter >= 0) miscount();
        return round_.miscounter < 0;
    }

    void miscount() {
        std::array<int32_t, 2> values{};
        const size_t count = self_.rank == round_.miscounter ? 2 : 1;
        const auto sum = [&] {
            return comm_allreduce(values.data(), values.data(), count, COMM_INT32, COMM_SUM, job_, nullptr);
        };
        CHECK(inside(Phase::call, sum) != COMM_OK);
    }

    // A victim that has died or lacked memory never enters the barrier, so the others all know when they are done.
    void shrink_and_go_on() {
        std::vector<int> members(static_cast<size_t>(round_.size));
        std::iota(members.begin(), members.end(), 0);
        comm_t comm = job_;
        for (std::atomic<int>& survivors : report_.survivors) {
            comm_t smaller = nullptr;
            if (inside(Phase::shrink, [&] { return comm_shrink(comm, &smaller, nullptr); }) != COMM_OK) return;
            comm = shrunk_.emplace_front(smaller);
            members = members_of(comm, members);
            survivors =
                std::accumulate(members.begin(), members.end(), 0, [](int all, int one) { return all | 1 << one; });

            if (!make_calls(comm, new_workload(~round_.seed))) continue;
            if (strike_ && !round_.aims_at_last_destroy()) strike_->conclude();
            if (strike_ && board_.victim_gone) return;
            if (!barrier(comm)) continue;
            report_.ended_with = survivors.load();
            return broadcast_last(comm);
        }
    }

    [[nodiscard]] std::vector<int> members_of(comm_t comm, const std::vector<int>& of_parent) const {
        std::vector<int> members;
        for (int rank = 0; rank < comm_get_size(comm); ++rank)
            members.push_back(of_parent.at(static_cast<size_t>(comm_get_parent_rank(comm, rank))));
        CHECK(std::ranges::is_sorted(members));
        CHECK(members.at(static_cast<size_t>(comm_get_rank(comm))) == self_.rank);
        return members;
    }

    void end() {
        if (strike_ && round_.fails_allocations() && !round_.aims_at_last_destroy()) strike_->conclude();
        report_.stopped = true;
        // A rank that had exited would no longer count against those that it left behind. The others wait for a victim
        // of allocations to leave only if it has got through its shrink: every failure must reach them with no help.
        if (!strike_ || !board_.victim_gone || shrunk_.empty()) {
            self_.note("after its calls");
            await([&] { return all_are(&Report::stopped); });
        }
        for (comm_t comm : shrunk_) destroy(comm);
        if (job_ != nullptr) destroy(job_);
        strike_.reset();
        if (round_.fault == Fault::suspend_job) await([&] { return board_.strike_over.load(); });
        for (const Workload& workload : workloads_) CHECK(workload.untouched());
    }

    const Round& round_;
    Board& board_;
    Process& self_;
    Report& report_;
    std::list<Workload> workloads_;
    std::optional<Strike> strike_;  // on the victim
    comm_t job_ = nullptr;
    std::list<comm_t> shrunk_;  // the newest first
};

}  // namespace

void play_rank(const Round& round, Board& board, Process& self, const Hosts* hosts) {
    Player(round, board, self, hosts).play();
}

}  // namespace faults
