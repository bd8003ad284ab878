#include "tests/collectives/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>

namespace fabric {
namespace {

using enum CallKind;
using reference::Bytes;

constexpr std::byte untouched{0xAA};
constexpr std::array collective_names{
    "barrier",  "allreduce",  "reduce",          "reduce_scatter", "broadcast", "gather",   "scatter", "allgather",
    "alltoall", "allgatherv", "reduce_scatterv", "alltoallv",      "gatherv",   "scatterv", "scan",    "exscan"};

template <class... Others>
bool is_any(CallKind collective, Others... others) {
    return ((collective == others) || ...);
}

bool takes_whole_vector(CallKind c) { return is_any(c, allreduce, reduce, broadcast, scan, exscan); }
bool is_personalized(CallKind c) { return is_any(c, gather, gatherv, scatter, scatterv, alltoall, alltoallv); }
bool is_uneven(CallKind c) { return is_any(c, allgatherv, reduce_scatterv, alltoallv, gatherv, scatterv); }
bool splits_input(CallKind c) {
    return is_any(c, reduce_scatter, reduce_scatterv, scatter, scatterv, alltoall, alltoallv);
}
bool splits_output(CallKind c) { return is_any(c, allgather, allgatherv, gather, gatherv, alltoall, alltoallv); }

// Even blocks are packed. Uneven ones lie in any order, with gaps. Returns the length of the buffer.
size_t place(std::vector<comm::Extent>& blocks, bool uneven, size_t element, std::mt19937_64& random) {
    std::vector<size_t> order(blocks.size());
    std::iota(order.begin(), order.end(), 0);
    if (uneven) std::ranges::shuffle(order, random);
    size_t end = 0;
    for (const size_t index : order) {
        blocks[index].offset = end + (uneven ? random() % 2 * element : 0);
        end = blocks[index].offset + blocks[index].bytes;
    }
    return end;
}

void put(Bytes& buffer, size_t offset, const Bytes& part) {
    std::ranges::copy(part, buffer.begin() + static_cast<ptrdiff_t>(offset));
}

Bytes take(const Bytes& buffer, size_t offset, size_t bytes) {
    const auto part = std::span(buffer).subspan(offset, bytes);
    return {part.begin(), part.end()};
}

bool has_bit(uint64_t bits, size_t index) { return index < 64 && (bits >> index & 1) != 0; }

// Stands in for a buffer during a call, somewhere within a region that peers can map.
class PoolBuffer {
public:
    explicit PoolBuffer(Bytes& original)
        : original_(original), region_(std::make_shared<comm::Region>(margin + original.size())) {
        std::ranges::copy(original, bytes().begin());
    }
    PoolBuffer(const PoolBuffer&) = delete;
    ~PoolBuffer() { std::ranges::copy(bytes(), original_.begin()); }

    [[nodiscard]] comm::MutableBytes bytes() const { return region_->bytes().subspan(margin, original_.size()); }
    [[nodiscard]] comm::Region* region() const { return region_.get(); }

private:
    static constexpr size_t margin = 200;

    Bytes& original_;
    std::shared_ptr<comm::Region> region_;
};

class Dice {
public:
    Dice(const Case& base, uint64_t seed)
        : random(seed ^ std::hash<std::string_view>{}(base.algorithm) ^ static_cast<uint64_t>(base.collective) ^
                 base.places.size() << 32) {}

    template <class Integer>
    Integer below(Integer bound) {
        return static_cast<Integer>(random() % static_cast<uint64_t>(bound));
    }
    template <class Choice>
    Choice pick(std::initializer_list<Choice> choices) {
        return std::data(choices)[below(choices.size())];
    }

    std::mt19937_64 random;
};

// Ranks that are not bound, or bound in order, or thrown onto domains, where some are bound only to a node or not at
// all.
std::vector<comm::Place> draw_places(int ranks, Dice& dice) {
    std::vector<comm::Place> places(static_cast<size_t>(ranks));
    const int style = dice.below(5);
    const int nodes = 1 + dice.below(4);
    const int caches = 1 + dice.below(6);  // of a node
    if (style == 0) return places;
    if (style <= 2) return packed(ranks, 1 + (ranks - 1) / nodes, 1 + (ranks - 1) / (nodes * caches));
    for (comm::Place& place : places) {
        const int binding = style == 3 ? 2 : dice.below(8);
        if (binding > 0) place.node = static_cast<int16_t>(dice.below(nodes));
        if (binding > 1) place.cache = static_cast<int16_t>(place.node * caches + dice.below(caches));
    }
    return places;
}

void draw_topology(Case& call, int ranks, Dice& dice) {
    const bool two_level = call.algorithm.starts_with("two_level");
    const bool on_segment = call.algorithm.starts_with("segment");
    const bool one_host = on_segment && (!is_personalized(call.collective) || dice.below(3) == 0);
    const bool has_places = !call.places.empty() || (!two_level && dice.below(8) == 0);
    const auto fits = [&](const comm::Topology& topology) {
        if (two_level) return ranks <= 2 || (topology.host_count() > 1 && topology.host_count() < ranks);
        if (!on_segment || ranks == 1) return true;
        return topology.has_segment() && (call.algorithm != "segment_nodes" ||
                                          topology.domains().widest(comm::Domain::node, comm::Domain::host) > 1);
    };
    do {
        call.hosts = scattered(ranks, one_host ? 1 : 1 + dice.below(1 + dice.below(ranks)), dice.random);
        // Only among consecutive ranks do two levels keep the order.
        if (two_level && (is_scan(call.collective) || (call.function && dice.below(2) == 0)))
            std::ranges::sort(call.hosts);
        if (has_places) call.places = draw_places(ranks, dice);
    } while (!fits(call.topology()));
    if (has_places) call.crowding = dice.pick({1, 1, 1, 4});
    call.near = dice.pick({shm, rdma, dear_messages, dear_rounds});
    call.far = dice.pick({shm, rdma, dear_messages, dear_rounds});
}

}  // namespace

std::vector<int> cluster(int hosts, int each) {
    std::vector<int> of_rank;
    for (int host = 0; host < hosts; ++host) of_rank.insert(of_rank.end(), static_cast<size_t>(each), host);
    return of_rank;
}

std::vector<int> scattered(int ranks, int hosts, std::mt19937_64& random) {
    std::vector<int> numbers(static_cast<size_t>(hosts), -1);
    std::vector<int> of_rank(static_cast<size_t>(ranks));
    int seen = 0;
    for (int& host : of_rank) {
        int& number = numbers[random() % numbers.size()];
        if (number < 0) number = seen++;
        host = number;
    }
    return of_rank;
}

std::vector<comm::Place> packed(int ranks, int per_node, int per_cache) {
    std::vector<comm::Place> places(static_cast<size_t>(ranks));
    for (int rank = 0; comm::Place& place : places) {
        place = {static_cast<int16_t>(rank / per_node), static_cast<int16_t>(rank / per_cache)};
        ++rank;
    }
    return places;
}

// As in a communicator, there is no segment unless some host has several ranks.
comm::Topology Case::topology() const {
    const bool shared = std::ranges::max(hosts) + 1 < size();
    return {hosts, near, far, crowding, std::span(places).first(shared ? places.size() : 0)};
}

comm::Shape Case::shape() const {
    return {.collective = collective,
            .bytes = is_uneven(collective) ? 0 : count * element(),
            .element = element(),
            .root = root,
            .narrow = reduces(collective) && reference::is_float(dtype) && element() < 4,
            .inputs = {},
            .outputs = {},
            .ordered = function && !function->commutative};
}

std::string Case::text() const {
    return fmt::format("{} by '{}' of {} x {}, {} ranks on {} hosts{}, root {}, in place {}, slice {}, seed {}",
                       collective_names.at(static_cast<size_t>(collective)), algorithm, count,
                       function ? fmt::format("{} bytes, commutative {}", element(), function->commutative)
                                : reference::name_of(dtype),
                       size(), topology().host_count(), places.empty() ? "" : " with segments", root, in_place, slice,
                       conditions.seed);
}

std::vector<Case> every_algorithm() {
    std::vector<Case> cases;
    for (size_t index = 0; index < collective_names.size(); ++index) {
        const auto collective = static_cast<CallKind>(index);
        for (const std::string_view name : comm::algorithm_names(collective)) {
            if (!name.starts_with("segment")) cases.push_back({collective, name});
            if (name.starts_with("segment") || name.starts_with("two_level")) {
                cases.push_back({.collective = collective, .algorithm = name, .places = {{}}});
            }
        }
    }
    return cases;
}

std::vector<Case> segment_algorithms() {
    std::vector<Case> cases = every_algorithm();
    std::erase_if(cases, [](const Case& call) { return call.places.empty(); });
    return cases;
}

Case vary(Case base, int ranks, uint64_t seed) {
    Dice dice(base, seed);
    draw_topology(base, ranks, dice);
    // A slot of the segment holds 48 bytes itself.
    const int longest_block = !base.places.empty() && ranks <= 32 && dice.below(2) == 0 ? 40 : 4;
    base.count =
        static_cast<size_t>(dice.below(1 + (takes_whole_vector(base.collective) ? 4 * ranks + 1 : longest_block)));
    if (base.collective == barrier) base.count = 0;
    base.root = has_root(base.collective) ? dice.below(ranks) : 0;
    base.in_place = dice.below(2) == 0;
    base.conditions = {.seed = seed, .capacity = dice.pick<size_t>({16, 37, 4096}), .zero_copy = dice.below(2) == 0};
    base.conditions.lag = dice.pick<size_t>({1, 1, 2, 3});

    // Short links and narrow slices take many turns, so among many ranks only some calls get them.
    if (ranks > 32 && dice.below(8) != 0) {
        base.conditions.capacity = 4096;
        return base;
    }
    const size_t row = Job(base).ranks()[0].schedule.row() / base.element();
    base.slice = dice.below(3) == 0 ? 0 : 1 + row / 4 + dice.below(1 + row / 2);
    return base;
}

// A frame has 16 KiB for each rank of a host, and a ring has 8 frames and 60 slots. Blocks are read where they lie from
// 16 KiB in the pool, and from 32 KiB by the kernel.
Case vary_long(const Case& base, int ranks, uint64_t seed) {
    Case call = vary(base, ranks, seed);
    Dice dice(base, ~seed);
    const size_t frame = static_cast<size_t>(call.topology().largest_host()) * 16 * comm::kib;
    const size_t least = takes_whole_vector(call.collective) ? dice.pick({frame, 2 * frame, 9 * frame})
                                                             : dice.pick({32 * comm::kib, frame});
    const size_t bytes = least + dice.below(least / 4);
    if (call.collective != barrier) call.count = bytes / call.element();
    call.slice = dice.pick<size_t>({0, 0, call.count / 3, call.count / 11, call.count / 150});
    call.in_pool = dice.pick<uint64_t>({0, dice.random(), UINT64_MAX});
    call.kernel_copies = dice.pick<uint64_t>({0, dice.random(), UINT64_MAX});
    call.conditions.capacity = 16 * comm::kib;
    return call;
}

Job::Job(Case call) : call_(std::move(call)), ranks_(call_.hosts.size()) {
    std::mt19937_64 random(call_.conditions.seed);
    const comm::Topology topology = call_.topology();
    comm::Shape shape = call_.shape();
    for (size_t me = 0; me < ranks_.size(); ++me) {
        Rank& rank = ranks_[me];
        lay_out(me, random);
        const comm::Extent own{0, call_.collective == gatherv ? rank.input.size() : rank.output.size()};
        if (is_uneven(call_.collective)) {
            shape.inputs = call_.collective == gatherv ? std::span(&own, 1) : rank.inputs;
            shape.outputs = call_.collective == scatterv ? std::span(&own, 1) : rank.outputs;
        }
        rank.schedule.reset(static_cast<int>(me), call_.size());
        rank.plan = comm::plan(shape, topology, {call_.reproducible, call_.algorithm}, rank.schedule);
    }
}

size_t Job::block_bytes(size_t from, size_t to) const {
    const size_t element = call_.element();
    if (!is_uneven(call_.collective)) return call_.count * element;
    const size_t key = (is_any(call_.collective, reduce_scatterv, scatterv) ? 0 : from * 1000) +
                       (is_any(call_.collective, allgatherv, gatherv) ? 0 : to);
    return ((key + call_.conditions.seed) * 0x9E3779B97F4A7C15 >> 40) % (call_.count + 1) * element;
}

void Job::lay_out(size_t me, std::mt19937_64& random) {
    Rank& rank = ranks_[me];
    const CallKind collective = call_.collective;
    const size_t element = call_.element();
    const bool root = static_cast<int>(me) == call_.root;
    const bool has_input = root || !is_any(collective, broadcast, scatter, scatterv);
    const bool has_output = collective == exscan ? me > 0 : root || !is_any(collective, reduce, gather, gatherv);
    size_t input_bytes = has_input ? block_bytes(me, me) : 0;
    size_t output_bytes = has_output ? block_bytes(me, me) : 0;
    if (has_input && splits_input(collective)) {
        for (size_t to = 0; to < ranks_.size(); ++to) rank.inputs.push_back({0, block_bytes(me, to)});
        input_bytes = place(rank.inputs, is_uneven(collective), element, random);
        rank.output_start = rank.inputs[me].offset;
    }
    if (has_output && splits_output(collective)) {
        for (size_t from = 0; from < ranks_.size(); ++from) rank.outputs.push_back({0, block_bytes(from, me)});
        output_bytes = place(rank.outputs, is_uneven(collective), element, random);
        rank.input_start = rank.outputs[me].offset;
    }
    rank.in_place = call_.in_place && has_input && has_output && !is_any(collective, alltoall, alltoallv);
    rank.input = call_.function ? call_.function->elements(input_bytes / element, random)
                                : reference::awkward_elements(call_.dtype, input_bytes / element, random);
    rank.output.assign(output_bytes, untouched);
}

void Job::fill_inputs(uint64_t bits) {
    for (Rank& rank : ranks_) {
        const size_t count = rank.input.size() / reference::size_of(call_.dtype);
        for (size_t index = 0; index < count; ++index) reference::set_element(call_.dtype, rank.input, index, bits);
    }
}

void Job::run(comm::Kernel kernel) {
    const size_t element = call_.element();
    std::array<std::byte, 1> anything{};
    comm::Region region{comm::MutableBytes(anything)};  // the fabric only asks whether there is one
    comm::Region* const registered = call_.conditions.zero_copy ? &region : nullptr;
    const comm_reduction_t custom = call_.function ? call_.function->reduction() : comm_reduction_t{};
    if (kernel == nullptr && !call_.function) kernel = comm::find_kernel(call_.dtype, call_.op);
    std::vector<Bytes> memory(ranks_.size());
    std::deque<PoolBuffer> pool;
    std::vector<Part> parts;
    for (size_t me = 0; me < ranks_.size(); ++me) {
        Rank& rank = ranks_[me];
        const auto lend = [&](Bytes& buffer) -> std::pair<comm::MutableBytes, comm::Region*> {
            if (!has_bit(call_.in_pool, me)) return {buffer, registered};
            const PoolBuffer& pooled = pool.emplace_back(buffer);
            return {pooled.bytes(), pooled.region()};
        };
        memory[me].assign(std::max(rank.input.size(), rank.in_place ? rank.output.size() : 0), untouched);
        const size_t input_start = rank.in_place ? rank.input_start : 0;
        put(memory[me], input_start, rank.input);
        const auto [input, input_region] = lend(memory[me]);
        const auto [output, output_region] = rank.in_place ? std::pair(input, input_region) : lend(rank.output);
        parts.push_back({.schedule = &rank.schedule,
                         .slice = call_.slice > 0 ? call_.slice * element : rank.plan.slice,
                         .binding = {.input = input.data() + input_start,
                                     .output = output.data() + (rank.in_place ? rank.output_start : 0),
                                     .input_region = input_region,
                                     .output_region = output_region,
                                     .reduction = {.kernel = kernel,
                                                   .element = element,
                                                   .custom = call_.function ? &custom : nullptr}},
                         .buffers = {input, output},
                         .kernel_copies = has_bit(call_.kernel_copies, me)});
    }
    const std::vector<Outcome> outcomes = fabric::run(parts, call_.topology(), call_.conditions);
    pool.clear();
    for (size_t me = 0; me < ranks_.size(); ++me) {
        Rank& rank = ranks_[me];
        rank.outcome = outcomes[me];
        if (rank.in_place) {
            rank.output = take(memory[me], rank.output_start, rank.output.size());
            if (!rank.inputs.empty()) put(memory[me], rank.output_start, block(me, me));
        }
        rank.input_kept = (rank.in_place && rank.inputs.empty()) || memory[me] == rank.input;
    }
}

// What rank `from` has for rank `to`.
Bytes Job::block(size_t from, size_t to) const {
    const Rank& rank = ranks_[from];
    return rank.inputs.empty() ? rank.input : take(rank.input, rank.inputs[to].offset, rank.inputs[to].bytes);
}

Bytes Job::expected(size_t me) const {
    const Rank& rank = ranks_[me];
    if (rank.output.empty()) return {};
    if (is_any(call_.collective, broadcast, scatter, scatterv)) return block(static_cast<size_t>(call_.root), me);
    std::vector<Bytes> blocks;
    for (size_t from = 0; from < ranks_.size(); ++from) blocks.push_back(block(from, me));
    if (is_scan(call_.collective)) blocks.resize(call_.collective == scan ? me + 1 : me);
    if (call_.function) return call_.function->reduce(blocks);
    if (reduces(call_.collective)) return reference::reduce(call_.dtype, call_.op, blocks, call_.size());
    Bytes result(rank.output.size(), untouched);
    for (size_t from = 0; from < ranks_.size(); ++from) put(result, rank.outputs[from].offset, blocks[from]);
    return result;
}

std::string Job::wrong_results() const {
    const bool all_alike = is_any(call_.collective, allreduce, allgather);
    Bytes right;
    for (size_t me = 0; me < ranks_.size(); ++me) {
        const Rank& rank = ranks_[me];
        if (me == 0 || !all_alike) right = expected(me);
        if (!rank.input_kept) return fmt::format("rank {}'s input was written", me);
        if (rank.outcome.done && rank.output != right) {
            return fmt::format("rank {}: {}", me, reference::difference(call_.dtype, rank.output, right));
        }
    }
    return {};
}

int Job::finished() const {
    return static_cast<int>(std::ranges::count_if(ranks_, [](const Rank& rank) { return rank.outcome.done; }));
}

}  // namespace fabric
