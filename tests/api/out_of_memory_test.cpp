// Sweeps a failure over one rank's allocations, on all of its threads. No rank may crash, hang or get a wrong result.
// ALLOCATION_STRIDE=1 tries each allocation, and ALLOCATION=N only that one, with the library's warnings.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <span>
#include <utility>

#include "tests/api/helpers.hpp"
#include "tests/harness/failing_allocations.hpp"

using harness::Failing;
using harness::Process;
using namespace std::chrono_literals;

namespace {

constexpr size_t ranks = 3;

// Shared by a job's processes.
struct Board {
    std::array<std::array<std::byte, 4096>, ranks> envelopes;
    std::atomic<size_t> met;
    std::atomic<size_t> before_shrink;
    std::atomic<size_t> stopped;  // ranks that make no more calls but destroy
    std::atomic<bool> aborted;
    std::atomic<bool> struck;
};

template <class Condition>
void await(const Condition& condition) {
    while (!condition()) std::this_thread::sleep_for(200us);
}

// One rank's calls, up to the first that fails. Nothing here allocates, so only the library meets the failure.
class Program {
public:
    Program(Board& board, int rank) : board_(board), rank_(rank) {}

    // Says whether every call succeeded.
    bool run() { return init() && collectives() && messages() && persistent() && split() && shrink(); }

    void clean_up() {
        comm_request_free(request_);
        comm_persistent_free(recording_);
        for (comm_t comm : {survivors_, part_, world_}) succeeds(comm_destroy(comm));
        if (registered_) expect(comm_mem_deregister(ordinary_.data()) == COMM_OK, "deregistering failed");
        expect(comm_mem_free(pooled_) == COMM_OK, "freeing failed");
        expect(called_back_ == callbacks_, "a callback did not run once");
    }

    [[nodiscard]] bool met() const { return met_; }
    [[nodiscard]] const char* fault() const { return fault_.data(); }

private:
    static constexpr size_t large = 20'000;  // for a rendezvous, and zero copy

    bool expect(bool right, const char* fault) {
        if (!right && fault_.front() == '\0') std::snprintf(fault_.data(), fault_.size(), "%s", fault);
        return right;
    }

    // For a call on a communicator, whose failure must reach the peers with no help.
    bool succeeds(comm_status_t status) {
        if (status == COMM_OK) return true;
        const bool names_cause = std::strstr(comm_last_error(), "out of memory") != nullptr;
        expect(status == COMM_ERR_PEER_LOST || (status == COMM_ERR_SYSTEM && names_cause) ||
                   (status == COMM_ERR_ABORTED && board_.aborted),
               comm_last_error());
        return false;
    }

    // For a call that no peer knows of.
    bool succeeds_alone(comm_status_t status) {
        if (succeeds(status)) return true;
        board_.aborted = true;
        expect(comm_abort(world_) == COMM_OK, "an abort failed");
        return false;
    }

    static comm_status_t allgather(void* context, const void* mine, void* all, size_t bytes, double /*timeout*/) {
        Program& self = *static_cast<Program*>(context);
        Board& board = self.board_;
        self.expect(!std::exchange(self.met_, true), "init made a second allgather");
        std::memcpy(board.envelopes.at(static_cast<size_t>(self.rank_)).data(), mine, bytes);
        ++board.met;
        await([&] { return board.met == ranks || board.stopped > 0; });
        if (board.met < ranks) return COMM_ERR_PEER_LOST;
        for (size_t rank = 0; rank < ranks; ++rank)
            std::memcpy(static_cast<std::byte*>(all) + rank * bytes, board.envelopes.at(rank).data(), bytes);
        return COMM_OK;
    }

    bool init() {
        const comm_bootstrap_t bootstrap{rank_, ranks, allgather, this};
        if (!succeeds(comm_init_custom(&world_, &bootstrap, nullptr))) return false;
        registered_ = succeeds_alone(comm_mem_register(ordinary_.data(), sizeof ordinary_));
        return registered_ && succeeds_alone(comm_mem_alloc(sizeof ordinary_, COMM_HOST, &pooled_));
    }

    [[nodiscard]] std::span<int32_t> pooled() const { return {static_cast<int32_t*>(pooled_), large}; }

    bool holds(std::span<const int32_t> values, int expected) {
        return expect(values.front() == expected && values.back() == expected, "a call gave a wrong result");
    }

    bool sum(std::span<int32_t> values, comm_t comm) {
        std::ranges::fill(values, 1);
        return succeeds(
                   comm_allreduce(values.data(), values.data(), values.size(), COMM_INT32, COMM_SUM, comm, nullptr)) &&
               holds(values, comm_get_size(comm));
    }

    bool collectives() {
        const std::array<size_t, ranks> counts{1, 0, 2};
        const std::array<int32_t, 2> own{7, 7};
        const std::span gathered = std::span(ordinary_).first(3);
        const int32_t weight = 2;
        return sum(pooled().first(1), world_) && sum(pooled(), world_) &&
               succeeds(
                   comm_allgatherv(own.data(), gathered.data(), counts.data(), nullptr, COMM_INT32, world_, nullptr)) &&
               holds(gathered, 7) &&
               succeeds(
                   comm_allreduce_weighted(own.data(), gathered.data(), 1, COMM_INT32, &weight, world_, nullptr)) &&
               holds(gathered.first(1), 42);
    }

    bool messages() {
        const int next = (rank_ + 1) % int{ranks};
        const int previous = (rank_ + int{ranks} - 1) % int{ranks};
        std::ranges::fill(pooled(), rank_);
        if (!succeeds_alone(comm_group_start())) return false;
        const bool made = succeeds(comm_send(pooled_, 1, COMM_INT32, next, 1, world_, nullptr)) &&
                          succeeds(comm_send(pooled_, large, COMM_INT32, next, 2, world_, nullptr)) &&
                          succeeds(comm_recv(ordinary_.data(), large, COMM_INT32, previous, 2, world_, nullptr)) &&
                          succeeds(comm_barrier(world_));
        if (!succeeds(comm_group_end(&request_)) || !made) return false;
        const comm_callback_t count = [](void* self, comm_status_t) { ++static_cast<Program*>(self)->called_back_; };
        if (!succeeds_alone(comm_request_on_done(request_, count, this))) return false;
        ++callbacks_;
        int32_t unexpected = -1;
        return succeeds(comm_recv(&unexpected, 1, COMM_INT32, previous, 1, world_, nullptr)) &&
               succeeds(comm_wait(request_)) && holds({&unexpected, 1}, previous) && holds(ordinary_, previous);
    }

    bool persistent() {
        comm_request_free(std::exchange(request_, nullptr));
        ordinary_.front() = 1;
        if (!succeeds_alone(comm_group_start())) return false;
        const bool made =
            succeeds(comm_allreduce(ordinary_.data(), ordinary_.data(), 1, COMM_INT32, COMM_SUM, world_, nullptr));
        const comm_status_t recorded = comm_group_end_persistent(&recording_);
        return made && succeeds_alone(recorded) && succeeds(comm_start(recording_, &request_)) &&
               succeeds(comm_start(recording_, nullptr)) && succeeds(comm_wait(request_)) &&
               holds(std::span(ordinary_).first(1), ranks * ranks);
    }

    bool split() {
        return succeeds(comm_split(world_, rank_ / 2, 0, &part_, nullptr)) && sum(pooled().first(1), part_) &&
               succeeds(comm_destroy(std::exchange(part_, nullptr)));
    }

    // A shrink would end the calls of ranks that are not there yet.
    bool shrink() {
        ++board_.before_shrink;
        await([&] { return board_.before_shrink == ranks || board_.stopped > 0; });
        if (board_.before_shrink < ranks || !succeeds(comm_shrink(world_, &survivors_, nullptr))) return false;
        if (sum(pooled().first(1), survivors_)) return true;
        // A rank that was still in its shrink waits for this one to shrink again, or to leave.
        succeeds(comm_destroy(std::exchange(survivors_, nullptr)));
        return false;
    }

    Board& board_;
    int rank_;
    bool met_ = false;
    std::array<char, 400> fault_{};

    comm_t world_ = nullptr;
    comm_t part_ = nullptr;
    comm_t survivors_ = nullptr;
    comm_request_t request_ = nullptr;
    comm_persistent_t recording_ = nullptr;
    void* pooled_ = nullptr;
    std::array<int32_t, large> ordinary_{};
    bool registered_ = false;
    int callbacks_ = 0;
    std::atomic<int> called_back_{0};
};

uint64_t setting(const char* name, uint64_t otherwise) {
    const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the test has one thread
    return text == nullptr ? otherwise : std::stoull(text);
}

// Runs the job for one allocation after another, until it ends before reaching that one.
void sweep(harness::Job job, uint64_t usual_stride,
           const std::function<void(Process&, Board&, uint64_t nth, Failing)>& body) {
    void* const page = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED);
    const uint64_t only = setting("ALLOCATION", 0);
    const uint64_t stride = setting("ALLOCATION_STRIDE", usual_stride);
    job.watchdog = std::chrono::seconds(setting("ALLOCATION_WATCHDOG", 120));
    // Each failure draws warnings. A sanitizer's report shows when that allocation is run alone.
    if (only == 0) job.prepare = [](int) { std::ignore = std::freopen("/dev/null", "w", stderr); };
    for (const Failing failing : {Failing::once, Failing::from_then_on}) {
        const std::string way = failing == Failing::once ? "once" : "from then on";
        uint64_t nth = only > 0 ? only : 1 + (failing == Failing::once ? 0 : stride / 2);
        for (int failures = 0;; nth += stride) {
            Board& board = *new (page) Board{};
            const std::string report =
                harness::failures_of(job, [&](Process& self) { body(self, board, nth, failing); });
            CHECK_MESSAGE(report.empty(), "allocation ", nth, " fails ", way, ": ", report);
            failures += report.empty() ? 0 : 1;
            if (only > 0 || failures == 5 || (report.empty() && !board.struck)) break;
        }
        CHECK_MESSAGE((only > 0 || nth > 100), "too few allocations were counted");
    }
    munmap(page, sizeof(Board));
}

void sweep_program(int victim, const harness::Environment& environment, uint64_t usual_stride) {
    sweep({ranks, environment}, usual_stride, [&](Process& self, Board& board, uint64_t nth, Failing failing) {
        const auto program = std::make_unique<Program>(board, self.rank);
        if (self.rank == victim) harness::fail_allocation(nth, failing);
        const bool whole = program->run();
        // No rank may learn of the failure only from another's destroy or exit.
        ++board.stopped;
        self.note("after its calls");
        await([&] { return board.stopped == ranks; });
        program->clean_up();
        if (harness::stop_failing_allocations()) board.struck = true;
        self.note(program->fault());
        CHECK(*program->fault() == '\0');
        CHECK((program->met() || failing == Failing::from_then_on));
        if (self.rank == victim && !board.struck) CHECK(whole);
    });
}

}  // namespace

TEST_CASE("a rank on shared memory may run out of memory anywhere") {
    sweep_program(0, {{"COMM_TRANSPORTS", "shm"}}, 53);
}

TEST_CASE("a rank on TCP may run out of memory anywhere") { sweep_program(1, {{"COMM_TRANSPORTS", "tcp"}}, 59); }

TEST_CASE("a rank that writes a timeline may run out of memory anywhere") {
    const std::filesystem::path path =
        std::filesystem::temp_directory_path() / ("libcomm-no-memory-" + std::to_string(getpid()));
    sweep_program(2, {{"COMM_TRACE", path}}, 149);
    std::filesystem::remove(path);
}

TEST_CASE("the others get through a shrink wherever one rank runs out of memory in it") {
    sweep({ranks, {{"COMM_TRANSPORTS", "shm"}}}, 7, [](Process& self, Board& board, uint64_t nth, Failing failing) {
        const comm_bootstrap_t bootstrap = self.bootstrap();
        comm_t world = nullptr;
        comm_t survivors = nullptr;
        REQUIRE_OK(comm_init_custom(&world, &bootstrap, nullptr));
        self.barrier();
        if (self.rank == 1) {
            harness::fail_allocation(nth, failing);
            comm_shrink(world, &survivors, nullptr);
            board.struck = harness::stop_failing_allocations();
        } else {
            REQUIRE_OK(comm_shrink(world, &survivors, nullptr));
        }
        comm_destroy(survivors);
        comm_destroy(world);
    });
}

// Its own server may be what fails, before the rank has reached it. That takes the timeout.
TEST_CASE("a rank that meets through the library may run out of memory anywhere") {
    sweep({1, {{"COMM_TIMEOUT", "0.2"}}}, 41, [](Process&, Board& board, uint64_t nth, Failing failing) {
        harness::fail_allocation(nth, failing);
        comm_t comm = nullptr;
        comm_unique_id_t id{};
        if (comm_init(&comm, nullptr) == COMM_OK) comm_destroy(comm);
        if (comm_get_unique_id(&id) == COMM_OK && comm_init_rank(&comm, 1, &id, 0, nullptr) == COMM_OK)
            comm_destroy(comm);
        board.struck = harness::stop_failing_allocations();
    });
}
