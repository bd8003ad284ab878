// One collective call by every rank of an imagined cluster, and what a plain reference says that it must give.
#pragma once

#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "collectives/planner.hpp"
#include "tests/collectives/fabric.hpp"
#include "tests/reference/function.hpp"

namespace fabric {

using comm::CallKind;

constexpr comm::LinkCost shm{1e-7F, 3e-8F, 1e-10F, 64 << 10};
constexpr comm::LinkCost rdma{2e-6F, 2e-7F, 8e-11F, 512 << 10};
constexpr comm::LinkCost tcp{2e-5F, 4e-6F, 8e-10F, 1 << 20};
// On these the least radix is always best, and the greatest.
constexpr comm::LinkCost dear_messages{1e-9F, 1e-3F, 1e-12F, 1 << 30};
constexpr comm::LinkCost dear_rounds{1, 1e-9F, 1e-12F, 1 << 30};

// `hosts` hosts of `each` neighbouring ranks.
std::vector<int> cluster(int hosts, int each);
// Ranks thrown at random onto at most `hosts` hosts.
std::vector<int> scattered(int ranks, int hosts, std::mt19937_64& random);
// Neighbouring ranks share a cache in groups of `per_cache`, and a NUMA node in groups of `per_node`.
std::vector<comm::Place> packed(int ranks, int per_node, int per_cache);

struct Case {
    CallKind collective = CallKind::barrier;
    std::string_view algorithm{};
    std::vector<int> hosts{};
    std::vector<comm::Place> places{};  // with these, ranks that share a host share a segment
    comm::LinkCost near = shm;
    comm::LinkCost far = rdma;
    int crowding = 1;
    comm_dtype_t dtype = COMM_INT32;
    comm_op_t op = COMM_SUM;
    std::optional<reference::Function> function{};  // in place of those two
    size_t count = 0;                               // if uneven, the most
    int root = 0;
    bool in_place = false;
    bool reproducible = false;
    size_t slice = 0;            // elements; 0 leaves it to the plan
    uint64_t in_pool = 0;        // a bit for each of the first 64 ranks: whether its buffers are in the pool
    uint64_t kernel_copies = 0;  // the same, for whether it lets the kernel copy them
    Conditions conditions{};

    [[nodiscard]] int size() const { return static_cast<int>(hosts.size()); }
    [[nodiscard]] size_t element() const { return function ? function->element : reference::size_of(dtype); }
    [[nodiscard]] comm::Topology topology() const;
    [[nodiscard]] comm::Shape shape() const;  // but for extents
    [[nodiscard]] std::string text() const;
};

// Every collective with each of its algorithms. A two-level one comes twice, the second time with places.
std::vector<Case> every_algorithm();
// Those that need a segment, and the two-level ones with one.
std::vector<Case> segment_algorithms();
// `base` for so many ranks, with all else drawn at random: hosts, places, crowding, radix, count, root, slices and
// conditions. The topology suits the algorithm, and has a segment at least if `base` has places.
Case vary(Case base, int ranks, uint64_t seed);
// The same with blocks that take several frames of a segment, or are read where they lie.
Case vary_long(const Case& base, int ranks, uint64_t seed);

class Job {
public:
    struct Rank {
        std::vector<comm::Extent> inputs;  // where each rank's block lies
        std::vector<comm::Extent> outputs;
        reference::Bytes input;   // as it is before the call
        reference::Bytes output;  // as it is after
        bool in_place = false;
        size_t input_start = 0;  // in place, the two are parts of one buffer
        size_t output_start = 0;
        bool input_kept = true;
        comm::Schedule schedule;
        comm::Plan plan{};
        Outcome outcome;
    };

    // Lays out the buffers, fills the inputs at random, and plans.
    explicit Job(Case call);

    void fill_inputs(uint64_t bits);
    [[nodiscard]] reference::Bytes& input(size_t rank) { return ranks_[rank].input; }
    void run(comm::Kernel kernel = nullptr);

    // What is wrong with the ranks that finished, or an empty text.
    [[nodiscard]] std::string wrong_results() const;
    [[nodiscard]] int finished() const;
    [[nodiscard]] const std::vector<Rank>& ranks() const { return ranks_; }
    [[nodiscard]] std::string_view algorithm() const { return ranks_[0].plan.algorithm; }

private:
    void lay_out(size_t me, std::mt19937_64& random);
    [[nodiscard]] size_t block_bytes(size_t from, size_t to) const;
    [[nodiscard]] reference::Bytes block(size_t from, size_t to) const;
    [[nodiscard]] reference::Bytes expected(size_t me) const;

    Case call_;
    std::vector<Rank> ranks_;
};

}  // namespace fabric
