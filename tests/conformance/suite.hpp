#pragma once

#include <functional>
#include <random>

#include "tests/conformance/trial.hpp"

namespace conformance {

// One rank's view of a job. Ranks that draw alike get the same calls.
class Suite {
public:
    Suite(const Setup& its_setup, harness::Rank& its_rank, comm_t communicator, uint64_t seed);

    // A call of about `bytes` for each block, with everything else chosen at random.
    Call draw(Kind kind, size_t bytes);
    // Of any kind, and more often small than large.
    Call draw_any(size_t most_bytes);
    size_t below(size_t limit) { return random_() % limit; }
    // Makes the call and verifies it.
    void check(const Call& call);
    // Whether this rank makes those calls through a graph.
    [[nodiscard]] bool captures(std::span<const Trial> trials) const;

    const Setup& setup;
    harness::Rank& self;
    comm_t comm;
    const int rank;
    const int size;

private:
    std::mt19937_64 random_;
};

// Runs `body` in a job of that size, and afterwards checks which transports carried it.
void run_job(const Setup& setup, int size, const harness::Environment& environment,
             const std::function<void(Suite&)>& body);
// The same for each size that the environment asks for.
void run_jobs(const std::function<void(Suite&)>& body);

}  // namespace conformance
