// What comm-perf knows of each collective: how a size becomes buffers, how to call it, and what it must produce.
#pragma once

#include <comm/comm.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tools/perf/traffic.hpp"
#include "tools/perf/types.hpp"

namespace comm::perf {

// One row of the table, as one rank sees it.
struct Case {
    size_t bytes;  // as asked for; no buffer is longer
    const Type* type;
    const Operation* operation;  // null unless the collective reduces
    int root;                    // -1 unless it has one
    int rank;
    int ranks;
    const Traffic* traffic;  // null unless alltoallv has the blocks of nccl-tests
};

// A run of the output, and the place in some rank's input that it comes from.
struct Piece {
    static constexpr int every_rank = -1;

    int source;
    size_t from;
    size_t to;
    size_t count;
};

// All in elements.
struct Layout {
    size_t size = 0;   // of the longest buffer on any rank
    size_t count = 0;  // the call's argument, or the mean of uneven ones
    size_t input = 0;
    size_t output = 0;
    size_t input_in_place = 0;  // where each lies in the one buffer of a call in place
    size_t output_in_place = 0;
    std::vector<Piece> pieces{};
    std::vector<size_t> send_counts{};  // of the uneven collectives
    std::vector<size_t> receive_counts{};
};

struct Call {
    const void* send;
    void* receive;
    const Layout& layout;
    comm_dtype_t dtype;
    comm_op_t op;
    int root;
    comm_t comm;
    void* stream;
    std::optional<uint64_t> weight;  // of a weighted sum, in the low bytes
};

struct Collective {
    std::string_view name;
    bool moves_data = true;
    bool reduces = false;
    bool rooted = false;
    bool in_place = true;
    bool has_algorithm = true;
    bool hypercube = false;  // it needs a power of two of ranks, and its bandwidths leave out a rank's own block
    // Bus bandwidth over algorithm bandwidth: the share of the size that must cross the busiest rank's link.
    double (*bus_factor)(double ranks);
    Layout (*lay_out)(const Case&);
    comm_status_t (*call)(const Call&);
};

[[nodiscard]] std::span<const Collective> collectives();

}  // namespace comm::perf
