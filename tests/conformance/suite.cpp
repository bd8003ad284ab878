#include "tests/conformance/suite.hpp"

#include <algorithm>
#include <bit>
#include <climits>

#include "tests/conformance/gpu_buffer.hpp"

namespace conformance {
namespace {

void check_transports(const Suite& suite) {
    for (int peer = 0; peer < suite.size; ++peer) {
        const std::string transport = comm_get_transport(suite.comm, peer);
        const std::string expected = suite.setup.transport_between(suite.rank, peer);
        const bool built_in = transport == "shm" || transport == "rdma" || transport == "tcp";
        REQUIRE_MESSAGE((expected.empty() ? !built_in : transport == expected), transport, " leads to rank ", peer);
        REQUIRE_MESSAGE(comm_get_device_tier(suite.comm, peer) == suite.setup.tier_between(suite.rank, peer),
                        std::string(comm_get_device_tier_reason(suite.comm, peer)));
    }
}

}  // namespace

Suite::Suite(const Setup& its_setup, harness::Rank& its_rank, comm_t communicator, uint64_t seed)
    : setup(its_setup),
      self(its_rank),
      comm(communicator),
      rank(comm_get_rank(comm)),
      size(comm_get_size(comm)),
      random_(seed) {}

Call Suite::draw(Kind kind, size_t bytes) {
    const auto pick = [&](const auto& choices) { return choices[below(choices.size())]; };
    Call call{.kind = kind, .dtype = pick(reference::all_types())};
    call.count =
        kind == Kind::barrier ? 0 : (bytes + reference::size_of(call.dtype) - 1) / reference::size_of(call.dtype);
    call.op = pick(reference::operations_on(call.dtype));
    if (is_scan(kind) && call.op == COMM_AVG) call.op = COMM_SUM;
    call.root = static_cast<int>(below(static_cast<size_t>(size)));
    call.tag = pick(std::array{0, 0, 7, INT_MAX});
    call.in_place = below(2) == 0;
    call.aligned = below(2) == 0;
    call.memories = pick(setup.memories);
    call.seed = below(1'000'000'000);
    return call;
}

Call Suite::draw_any(size_t most_bytes) {
    const Kind kind = all_kinds()[below(all_kinds().size())];
    const size_t most = has_blocks(kind) ? most_bytes / static_cast<size_t>(size) : most_bytes;
    return draw(kind, below(1 + (most >> below(std::bit_width(most)))));
}

void Suite::check(const Call& call) {
    self.note(describe(call));
    const Trial trial(call, comm);
    // A call that leaves its input alone can be made again.
    const int times = setup.uses_graphs && !call.in_place ? 1 + static_cast<int>(call.seed % 2) : 1;
    if (captures({&trial, 1})) {
        replay(times, [&](void* stream) { REQUIRE_OK(trial.submit(stream)); });
        await_replays();
    } else {
        for (int time = 0; time < times; ++time) REQUIRE_OK(trial.submit());
    }
    trial.verify();
}

bool Suite::captures(std::span<const Trial> trials) const {
    return setup.uses_graphs && comm_get_device(comm) != COMM_HOST && std::ranges::all_of(trials, &Trial::takes_stream);
}

void run_job(const Setup& setup, int size, const harness::Environment& environment,
             const std::function<void(Suite&)>& body) {
    harness::run(setup.job(size, environment), [&](harness::Rank& self) {
        Suite suite(setup, self, self.comm, setup.seed * 1000 + static_cast<uint64_t>(size));
        REQUIRE(suite.rank == self.rank);
        REQUIRE(suite.size == size);
        body(suite);
        check_transports(suite);
    });
}

void run_jobs(const std::function<void(Suite&)>& body) {
    const Setup setup = Setup::from_environment();
    for (const int size : setup.sizes) run_job(setup, size, {}, body);
}

}  // namespace conformance
