#include "tests/conformance/call.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace conformance {
namespace {

constexpr std::array kind_names{"barrier",         "allreduce", "reduce",    "reduce_scatter", "broadcast",
                                "gather",          "scatter",   "allgather", "alltoall",       "allgatherv",
                                "reduce_scatterv", "alltoallv", "gatherv",   "scatterv",       "scan",
                                "exscan",          "shift"};

// Zero for a quarter of the pairs, and the largest for another.
size_t uneven_count(const Call& call, int from, int to) {
    std::mt19937_64 random(call.seed + static_cast<uint64_t>(from) * COMM_MAX_RANKS + static_cast<uint64_t>(to));
    const uint64_t sort = random() % 4;
    return sort == 0 ? 0 : sort == 1 ? call.count : random() % (call.count + 1);
}

// Either packed in rank order, or in the opposite order with gaps.
template <class Count>
Layout::Blocks blocks(const Call& call, int size, const Count& count_of) {
    Layout::Blocks result;
    result.packed = call.seed % 2 == 0;
    result.counts.resize(static_cast<size_t>(size));
    result.offsets.resize(static_cast<size_t>(size));
    for (int step = 0; step < size; ++step) {
        const int rank = result.packed ? step : size - 1 - step;
        const auto index = static_cast<size_t>(rank);
        result.offsets[index] = result.total + (result.packed ? 0 : index % 3);
        result.counts[index] = count_of(rank);
        result.total = result.offsets[index] + result.counts[index];
    }
    return result;
}

Layout uneven_layout(const Call& call, int rank, int size) {
    const auto self = static_cast<size_t>(rank);
    const auto sent_by = [&](int from) {
        return blocks(call, size, [&](int to) { return uneven_count(call, from, to); });
    };
    Layout layout;
    if (call.kind == Kind::reduce_scatterv) {
        layout.sent = sent_by(0);
        layout.input = layout.sent.total;
        layout.output = layout.sent.counts[self];
        layout.output_at = layout.sent.offsets[self];
        layout.pieces = {{0, layout.output, std::nullopt, layout.output_at}};
        return layout;
    }

    if (call.kind == Kind::scatterv) {
        const Layout::Blocks sent = sent_by(0);
        if (rank == call.root) layout.sent = sent;
        layout.input = layout.sent.total;
        layout.output = sent.counts[self];
        layout.output_at = sent.offsets[self];
        layout.pieces = {{0, layout.output, call.root, layout.output_at}};
        return layout;
    }
    if (call.kind == Kind::gatherv && rank != call.root) {
        layout.input = uneven_count(call, rank, 0);
        return layout;
    }

    const bool gathers = call.kind != Kind::alltoallv;
    layout.received = blocks(call, size, [&](int from) { return uneven_count(call, from, gathers ? 0 : rank); });
    if (!gathers) layout.sent = sent_by(rank);
    layout.input = gathers ? layout.received.counts[self] : layout.sent.total;
    layout.input_at = layout.received.offsets[self];
    layout.output = layout.received.total;
    for (int peer = 0; peer < size; ++peer) {
        const auto index = static_cast<size_t>(peer);
        layout.pieces.push_back({layout.received.offsets[index], layout.received.counts[index], peer,
                                 gathers ? 0 : sent_by(peer).offsets[self]});
    }
    return layout;
}

Layout even_layout(const Call& call, int rank, int size) {
    const size_t one = call.count;
    const size_t all = one * static_cast<size_t>(size);
    const size_t own = one * static_cast<size_t>(rank);
    const bool is_root = rank == call.root;
    Layout layout;
    const auto takes_one = [&](size_t input, std::optional<int> source, size_t from) {
        layout.input = input;
        layout.output = one;
        layout.output_at = from;
        layout.pieces = {{0, one, source, from}};
    };
    const auto takes_all = [&](size_t input, size_t from) {
        layout.input = input;
        layout.output = all;
        layout.input_at = own;
        for (int peer = 0; peer < size; ++peer) {
            layout.pieces.push_back({one * static_cast<size_t>(peer), one, peer, from});
        }
    };
    switch (call.kind) {
    case Kind::allreduce:
    case Kind::scan:
    case Kind::exscan:
    case Kind::reduce: takes_one(one, std::nullopt, 0); break;
    case Kind::reduce_scatter: takes_one(all, std::nullopt, own); break;
    case Kind::broadcast: takes_one(is_root || call.in_place ? one : 0, call.root, 0); break;
    case Kind::scatter: takes_one(is_root ? all : 0, call.root, own); break;
    case Kind::shift: takes_one(one, (rank + size - call.root) % size, 0); break;
    case Kind::gather:
    case Kind::allgather: takes_all(one, 0); break;
    case Kind::alltoall: takes_all(all, own); break;
    default: break;
    }
    if (call.kind == Kind::exscan ? rank == 0 : !is_root && (call.kind == Kind::reduce || call.kind == Kind::gather)) {
        layout.pieces.clear();
        if (call.seed % 2 == 0) layout.output = 0;
    }
    return layout;
}

}  // namespace

std::vector<Kind> all_kinds() {
    std::vector<Kind> kinds(kind_names.size());
    for (size_t i = 0; i < kinds.size(); ++i) kinds[i] = static_cast<Kind>(i);
    return kinds;
}

bool is_scan(Kind kind) { return kind == Kind::scan || kind == Kind::exscan; }
bool is_reduction(Kind kind) { return is_scan(kind) || std::ranges::count(reductions, kind) != 0; }
bool has_blocks(Kind kind) { return kind == Kind::reduce_scatter || (kind >= Kind::gather && kind < Kind::scan); }

std::string describe(const Call& call) {
    std::string memories;
    for (const Memory memory : call.memories) {
        memories += std::array{" malloc", " pool",  " registered", " device", " device-pool", " device-registered",
                               " pinned", " either"}
                        .at(static_cast<size_t>(memory));
    }
    const std::string data = call.function
                                 ? fmt::format("{} bytes, commutative {}", call.element(), call.function->commutative)
                                 : reference::name_of(call.dtype) + ", " + reference::name_of(call.op);
    return fmt::format("{}({} x {}, root {}){}{} in{}, seed {}", kind_names.at(static_cast<size_t>(call.kind)),
                       call.count, data, call.root, call.in_place ? " in place" : "", call.aligned ? "" : " unaligned",
                       memories, call.seed);
}

Layout layout_of(const Call& call, int rank, int size) {
    const Kind kind = call.kind;
    const bool uneven = kind >= Kind::allgatherv && kind <= Kind::scatterv;
    Layout layout = uneven ? uneven_layout(call, rank, size) : even_layout(call, rank, size);
    const bool never = kind == Kind::alltoall || kind == Kind::alltoallv || kind == Kind::shift;
    const bool root_only =
        kind == Kind::gather || kind == Kind::scatter || kind == Kind::gatherv || kind == Kind::scatterv;
    layout.in_place = call.in_place && !never && (!root_only || rank == call.root);
    if (!layout.in_place) layout.input_at = layout.output_at = 0;
    return layout;
}

}  // namespace conformance
