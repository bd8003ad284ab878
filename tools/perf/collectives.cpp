#include "tools/perf/collectives.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "tools/common/job.hpp"

namespace comm::perf {
namespace {

double once(double) { return 1; }
double all_but_own(double ranks) { return (ranks - 1) / ranks; }
double there_and_back(double ranks) { return 2 * all_but_own(ranks); }

size_t elements(const Case& c) { return c.bytes / c.type->bytes; }
size_t times(int blocks, size_t block) { return static_cast<size_t>(blocks) * block; }
size_t total(const std::vector<size_t>& counts, int first) {
    return std::accumulate(counts.begin(), counts.begin() + first, size_t{0});
}

// A multiple of 16 bytes for each rank, as in nccl-tests, so that the two tools' rows can be compared.
std::vector<size_t> even_blocks(const Case& c) {
    const auto ranks = static_cast<size_t>(c.ranks);
    return std::vector<size_t>(ranks, c.bytes / ranks / 16 * 16 / c.type->bytes);
}

// Uneven blocks go 1 : 2 : 0 : 1 : 2 : 0 ..., and fill the size as nearly as they can.
size_t weight(int index) { return static_cast<size_t>((index + 1) % 3); }

std::vector<size_t> uneven_blocks(const Case& c, size_t unit, int first = 0, int stride = 1) {
    std::vector<size_t> blocks(static_cast<size_t>(c.ranks));
    for (int rank = 0; rank < c.ranks; ++rank) blocks[static_cast<size_t>(rank)] = unit * weight(first + rank * stride);
    return blocks;
}

std::vector<size_t> uneven_blocks(const Case& c) {
    return uneven_blocks(c, elements(c) / total(uneven_blocks(c, 1), c.ranks));
}

Layout sized(const Case& c, size_t size) { return {.size = size, .count = size / static_cast<size_t>(c.ranks)}; }

Layout whole_from(const Case& c, int source) {
    const size_t count = elements(c);
    return {.size = count, .count = count, .input = count, .output = count, .pieces = {{source, 0, 0, count}}};
}

// Every rank's input is a block of the output.
Layout joined(const Case& c, const std::vector<size_t>& blocks) {
    Layout layout = sized(c, total(blocks, c.ranks));
    layout.input = blocks[static_cast<size_t>(c.rank)];
    layout.input_in_place = total(blocks, c.rank);
    layout.receive_counts = blocks;
    for (int rank = 0; const size_t block : blocks) {
        layout.pieces.push_back({rank++, 0, layout.output, block});
        layout.output += block;
    }
    return layout;
}

// Every rank's output is a block of the source's input.
Layout divided(const Case& c, const std::vector<size_t>& blocks, int source) {
    Layout layout = sized(c, total(blocks, c.ranks));
    layout.input = layout.size;
    layout.output = blocks[static_cast<size_t>(c.rank)];
    layout.output_in_place = total(blocks, c.rank);
    layout.send_counts = blocks;
    layout.pieces = {{source, layout.output_in_place, 0, layout.output}};
    return layout;
}

Layout only_at_root(const Case& c, Layout layout) {
    if (c.rank != c.root) {
        layout.output = 0;
        layout.pieces.clear();
    }
    return layout;
}

Layout alltoall(const Case& c) {
    Layout layout = joined(c, even_blocks(c));
    layout.input = layout.size;
    for (Piece& piece : layout.pieces) piece.from = times(c.rank, layout.count);
    return layout;
}

Layout alltoallv_by(const Case& c, const Traffic& traffic) {
    const auto ranks = static_cast<size_t>(c.ranks);
    const size_t even = even_blocks(c).front();
    Layout layout{.count = traffic.from_file() ? 0 : even};
    std::vector<size_t> received(ranks);
    for (int from = 0; from < c.ranks; ++from) {
        std::vector<size_t> sent(ranks);
        for (size_t to = 0; to < ranks; ++to) {
            sent[to] = traffic.bytes(from, static_cast<int>(to), c.ranks, even * ranks * c.type->bytes) / c.type->bytes;
            received[to] += sent[to];
        }
        const size_t mine = sent[static_cast<size_t>(c.rank)];
        layout.size = std::max(layout.size, total(sent, c.ranks));
        layout.pieces.push_back({from, total(sent, c.rank), layout.output, mine});
        layout.receive_counts.push_back(mine);
        layout.output += mine;
        if (from == c.rank) layout.send_counts = sent;
    }
    layout.input = total(layout.send_counts, c.ranks);
    layout.size = std::max(layout.size, std::ranges::max(received));
    if (layout.size > elements(c)) {
        throw tools::UsageError(
            fmt::format("the traffic matrix needs --minbytes and --maxbytes of {}", layout.size * c.type->bytes));
    }
    return layout;
}

// Rank i sends rank j a block of weight(i + 2 j), which differs from the one that it gets back.
Layout alltoallv(const Case& c) {
    if (c.traffic != nullptr) return alltoallv_by(c, *c.traffic);
    const auto sent_by = [&](int rank, size_t unit) { return uneven_blocks(c, unit, rank, 2); };
    const auto received_by = [&](int rank, size_t unit) { return uneven_blocks(c, unit, 2 * rank, 1); };
    size_t busiest = 0;
    for (int rank = 0; rank < std::min(c.ranks, 3); ++rank) {
        busiest = std::max({busiest, total(sent_by(rank, 1), c.ranks), total(received_by(rank, 1), c.ranks)});
    }
    const size_t unit = elements(c) / std::max<size_t>(busiest, 1);
    Layout layout = joined(c, received_by(c.rank, unit));
    layout.size = busiest * unit;
    layout.count = layout.size / static_cast<size_t>(c.ranks);
    layout.send_counts = sent_by(c.rank, unit);
    layout.input = total(layout.send_counts, c.ranks);
    for (Piece& piece : layout.pieces) piece.from = total(sent_by(piece.source, unit), c.rank);
    return layout;
}

// A send and a receive of `count` elements, in one group.
comm_status_t exchange(const Call& c, const void* send, int to, void* receive, int from, size_t count) {
    comm_status_t status = comm_group_start();
    if (status != COMM_OK) return status;
    status = comm_send(send, count, c.dtype, to, 0, c.comm, c.stream);
    if (status == COMM_OK) status = comm_recv(receive, count, c.dtype, from, 0, c.comm, c.stream);
    const comm_status_t ended = comm_group_end(nullptr);
    return status == COMM_OK ? ended : status;
}

comm_status_t pass_round_the_ring(const Call& c) {
    const int rank = comm_get_rank(c.comm);
    const int ranks = comm_get_size(c.comm);
    return exchange(c, c.send, (rank + 1) % ranks, c.receive, (rank + ranks - 1) % ranks, c.layout.count);
}

// An allgather by recursive doubling, made of sends and receives.
comm_status_t gather_over_hypercube(const Call& c) {
    const int rank = comm_get_rank(c.comm);
    const size_t bytes = c.layout.count * std::ranges::find(types, c.dtype, &Type::dtype)->bytes;
    const auto block = [&](int owner) { return static_cast<std::byte*>(c.receive) + times(owner, bytes); };
    comm_status_t status =
        c.send == block(rank) ? COMM_OK : exchange(c, c.send, rank, block(rank), rank, c.layout.count);
    for (int held = 1; held < comm_get_size(c.comm) && status == COMM_OK; held *= 2) {
        const int peer = rank ^ held;
        status =
            exchange(c, block(rank / held * held), peer, block(peer / held * held), peer, times(held, c.layout.count));
    }
    return status;
}

// clang-format off
constexpr std::array<Collective, 14> table{{
    {.name = "allreduce", .reduces = true, .bus_factor = there_and_back,
     .lay_out = [](const Case& c) { return whole_from(c, Piece::every_rank); },
     .call = [](const Call& c) {
         if (c.weight) {
             return comm_allreduce_weighted(c.send, c.receive, c.layout.count, c.dtype, &*c.weight, c.comm, c.stream);
         }
         return comm_allreduce(c.send, c.receive, c.layout.count, c.dtype, c.op, c.comm, c.stream); }},
    {.name = "reduce", .reduces = true, .rooted = true, .bus_factor = once,
     .lay_out = [](const Case& c) { return only_at_root(c, whole_from(c, Piece::every_rank)); },
     .call = [](const Call& c) {
         if (c.weight) {
             return comm_reduce_weighted(c.send, c.receive, c.layout.count, c.dtype, &*c.weight, c.root, c.comm,
                                         c.stream);
         }
         return comm_reduce(c.send, c.receive, c.layout.count, c.dtype, c.op, c.root, c.comm, c.stream); }},
    {.name = "reduce_scatter", .reduces = true, .bus_factor = all_but_own,
     .lay_out = [](const Case& c) { return divided(c, even_blocks(c), Piece::every_rank); },
     .call = [](const Call& c) {
         if (c.weight) {
             return comm_reduce_scatter_weighted(c.send, c.receive, c.layout.count, c.dtype, &*c.weight, c.comm,
                                                 c.stream);
         }
         return comm_reduce_scatter(c.send, c.receive, c.layout.count, c.dtype, c.op, c.comm, c.stream); }},
    {.name = "broadcast", .rooted = true, .bus_factor = once,
     .lay_out = [](const Case& c) { return whole_from(c, c.root); },
     .call = [](const Call& c) {
         return comm_broadcast(c.send, c.receive, c.layout.count, c.dtype, c.root, c.comm, c.stream); }},
    {.name = "gather", .rooted = true, .bus_factor = all_but_own,
     .lay_out = [](const Case& c) { return only_at_root(c, joined(c, even_blocks(c))); },
     .call = [](const Call& c) {
         return comm_gather(c.send, c.receive, c.layout.count, c.dtype, c.root, c.comm, c.stream); }},
    {.name = "scatter", .rooted = true, .bus_factor = all_but_own,
     .lay_out = [](const Case& c) { return divided(c, even_blocks(c), c.root); },
     .call = [](const Call& c) {
         return comm_scatter(c.send, c.receive, c.layout.count, c.dtype, c.root, c.comm, c.stream); }},
    {.name = "allgather", .bus_factor = all_but_own,
     .lay_out = [](const Case& c) { return joined(c, even_blocks(c)); },
     .call = [](const Call& c) {
         return comm_allgather(c.send, c.receive, c.layout.count, c.dtype, c.comm, c.stream); }},
    {.name = "alltoall", .in_place = false, .bus_factor = all_but_own,
     .lay_out = alltoall,
     .call = [](const Call& c) {
         return comm_alltoall(c.send, c.receive, c.layout.count, c.dtype, c.comm, c.stream); }},
    {.name = "allgatherv", .bus_factor = all_but_own,
     .lay_out = [](const Case& c) { return joined(c, uneven_blocks(c)); },
     .call = [](const Call& c) {
         return comm_allgatherv(c.send, c.receive, c.layout.receive_counts.data(), nullptr, c.dtype, c.comm,
                                c.stream); }},
    {.name = "reduce_scatterv", .reduces = true, .bus_factor = all_but_own,
     .lay_out = [](const Case& c) { return divided(c, uneven_blocks(c), Piece::every_rank); },
     .call = [](const Call& c) {
         return comm_reduce_scatterv(c.send, c.layout.send_counts.data(), nullptr, c.receive, c.dtype, c.op, c.comm,
                                     c.stream); }},
    {.name = "alltoallv", .in_place = false, .bus_factor = all_but_own,
     .lay_out = alltoallv,
     .call = [](const Call& c) {
         return comm_alltoallv(c.send, c.layout.send_counts.data(), nullptr, c.receive, c.layout.receive_counts.data(),
                               nullptr, c.dtype, c.comm, c.stream); }},
    {.name = "sendrecv", .in_place = false, .has_algorithm = false, .bus_factor = once,
     .lay_out = [](const Case& c) { return whole_from(c, (c.rank + c.ranks - 1) % c.ranks); },
     .call = pass_round_the_ring},
    {.name = "hypercube", .has_algorithm = false, .hypercube = true, .bus_factor = once,
     .lay_out = [](const Case& c) { return joined(c, even_blocks(c)); },
     .call = gather_over_hypercube},
    {.name = "barrier", .moves_data = false, .in_place = false, .bus_factor = once,
     .lay_out = [](const Case&) { return Layout{}; },
     .call = [](const Call& c) { return comm_barrier(c.comm); }},
}};
// clang-format on

}  // namespace

std::span<const Collective> collectives() { return table; }

}  // namespace comm::perf
