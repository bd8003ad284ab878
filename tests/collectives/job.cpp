#include "tests/collectives/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace fabric {
namespace {

using enum CallKind;
using reference::Bytes;

constexpr std::byte untouched{0xAA};
constexpr std::array collective_names{"barrier",   "allreduce",  "reduce",          "reduce_scatter",
                                      "broadcast", "gather",     "scatter",         "allgather",
                                      "alltoall",  "allgatherv", "reduce_scatterv", "alltoallv"};

template <class... Others>
bool is_any(CallKind collective, Others... others) {
    return ((collective == others) || ...);
}

bool is_uneven(CallKind c) { return is_any(c, allgatherv, reduce_scatterv, alltoallv); }
bool splits_input(CallKind c) { return is_any(c, reduce_scatter, reduce_scatterv, scatter, alltoall, alltoallv); }
bool splits_output(CallKind c) { return is_any(c, allgather, allgatherv, gather, alltoall, alltoallv); }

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

comm::Shape Case::shape() const {
    const size_t element = reference::size_of(dtype);
    return {.collective = collective,
            .bytes = is_uneven(collective) ? 0 : count * element,
            .element = element,
            .root = root,
            .narrow = reduces(collective) && reference::is_float(dtype) && element < 4,
            .inputs = {},
            .outputs = {}};
}

std::string Case::text() const {
    return fmt::format("{} by '{}' of {} x {}, {} ranks on {} hosts, root {}, in place {}, slice {}, seed {}",
                       collective_names.at(static_cast<size_t>(collective)), algorithm, count,
                       reference::name_of(dtype), size(), topology().host_count(), root, in_place, slice,
                       conditions.seed);
}

std::vector<Case> every_algorithm() {
    std::vector<Case> cases;
    for (size_t index = 0; index < collective_names.size(); ++index) {
        const auto collective = static_cast<CallKind>(index);
        for (const std::string_view name : comm::algorithm_names(collective)) cases.push_back({collective, name});
    }
    return cases;
}

Case vary(Case base, int ranks, uint64_t seed) {
    std::mt19937_64 random(seed ^ std::hash<std::string_view>{}(base.algorithm) ^
                           static_cast<uint64_t>(base.collective));
    const auto below = [&](int bound) { return static_cast<int>(random() % static_cast<uint64_t>(bound)); };
    const auto pick = [&](auto choices) { return choices.at(random() % choices.size()); };

    const bool two_level = base.algorithm.starts_with("two_level") && ranks > 2;
    for (bool fit = false; !fit;) {
        base.hosts = scattered(ranks, 1 + below(1 + below(ranks)), random);
        const int hosts = base.topology().host_count();
        fit = !two_level || (hosts > 1 && hosts < ranks);
    }
    base.near = pick(std::array{shm, rdma, dear_messages, dear_rounds});
    base.far = pick(std::array{shm, rdma, dear_messages, dear_rounds});
    const bool whole_vector = is_any(base.collective, allreduce, reduce, broadcast);
    base.count = static_cast<size_t>(below(whole_vector ? 4 * ranks + 2 : 5));
    if (base.collective == barrier) base.count = 0;
    base.root = is_any(base.collective, reduce, broadcast, gather, scatter) ? below(ranks) : 0;
    base.in_place = below(2) == 0;
    base.conditions = {.seed = seed, .capacity = pick(std::array<size_t, 3>{16, 37, 4096}), .zero_copy = below(2) == 0};
    base.conditions.lag = pick(std::array<size_t, 4>{1, 1, 2, 3});

    // Short links and narrow slices take many turns, so among many ranks only some calls get them.
    if (ranks > 32 && below(8) != 0) {
        base.conditions.capacity = 4096;
        return base;
    }
    const size_t row = Job(base).ranks()[0].schedule.row() / reference::size_of(base.dtype);
    base.slice = below(3) == 0 ? 0 : 1 + row / 4 + random() % (1 + row / 2);
    return base;
}

Job::Job(Case call) : call_(std::move(call)), ranks_(call_.hosts.size()) {
    std::mt19937_64 random(call_.conditions.seed);
    const comm::Topology topology = call_.topology();
    comm::Shape shape = call_.shape();
    for (size_t me = 0; me < ranks_.size(); ++me) {
        Rank& rank = ranks_[me];
        lay_out(me, random);
        if (is_any(call_.collective, reduce_scatterv, alltoallv)) shape.inputs = rank.inputs;
        if (is_any(call_.collective, allgatherv, alltoallv)) shape.outputs = rank.outputs;
        rank.schedule.reset(static_cast<int>(me), call_.size());
        rank.plan = comm::plan(shape, topology, {call_.reproducible, call_.algorithm}, rank.schedule);
    }
}

size_t Job::block_bytes(size_t from, size_t to) const {
    const size_t element = reference::size_of(call_.dtype);
    if (!is_uneven(call_.collective)) return call_.count * element;
    const size_t key =
        (call_.collective == reduce_scatterv ? 0 : from * 1000) + (call_.collective == allgatherv ? 0 : to);
    return ((key + call_.conditions.seed) * 0x9E3779B97F4A7C15 >> 40) % (call_.count + 1) * element;
}

void Job::lay_out(size_t me, std::mt19937_64& random) {
    Rank& rank = ranks_[me];
    const CallKind collective = call_.collective;
    const size_t element = reference::size_of(call_.dtype);
    const bool root = static_cast<int>(me) == call_.root;
    const bool has_input = root || !is_any(collective, broadcast, scatter);
    const bool has_output = root || !is_any(collective, reduce, gather);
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
    rank.input = reference::awkward_elements(call_.dtype, input_bytes / element, random);
    rank.output.assign(output_bytes, untouched);
}

void Job::fill_inputs(uint64_t bits) {
    for (Rank& rank : ranks_) {
        const size_t count = rank.input.size() / reference::size_of(call_.dtype);
        for (size_t index = 0; index < count; ++index) reference::set_element(call_.dtype, rank.input, index, bits);
    }
}

void Job::run(comm::Kernel kernel) {
    const size_t element = reference::size_of(call_.dtype);
    std::array<std::byte, 1> anything{};
    comm::Region region{comm::MutableBytes(anything)};  // the fabric only asks whether there is one
    comm::Region* const registered = call_.conditions.zero_copy ? &region : nullptr;
    std::vector<Bytes> memory;
    std::vector<Part> parts;
    for (Rank& rank : ranks_) {
        Bytes& buffer =
            memory.emplace_back(std::max(rank.input.size(), rank.in_place ? rank.output.size() : 0), untouched);
        const size_t input_start = rank.in_place ? rank.input_start : 0;
        put(buffer, input_start, rank.input);
        parts.push_back(
            {&rank.schedule,
             call_.slice > 0 ? call_.slice * element : rank.plan.slice,
             {.input = buffer.data() + input_start,
              .output = rank.in_place ? buffer.data() + rank.output_start : rank.output.data(),
              .input_region = registered,
              .output_region = registered,
              .reduction = {kernel != nullptr ? kernel : comm::find_kernel(call_.dtype, call_.op), element}}});
    }
    const std::vector<Outcome> outcomes = fabric::run(parts, call_.conditions);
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
    if (is_any(call_.collective, broadcast, scatter)) return block(static_cast<size_t>(call_.root), me);
    std::vector<Bytes> blocks;
    for (size_t from = 0; from < ranks_.size(); ++from) blocks.push_back(block(from, me));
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
