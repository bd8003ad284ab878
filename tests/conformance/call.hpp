// A call that every rank makes, and what it means for one of them.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tests/conformance/data.hpp"
#include "tests/conformance/setup.hpp"
#include "tests/reference/function.hpp"

namespace conformance {

// The collectives, and `shift`: a message to the rank that is `root` places ahead, and one from that far behind.
enum class Kind {
    barrier,
    allreduce,
    reduce,
    reduce_scatter,
    broadcast,
    gather,
    scatter,
    allgather,
    alltoall,
    allgatherv,
    reduce_scatterv,
    alltoallv,
    gatherv,
    scatterv,
    scan,
    exscan,
    shift,
};

// Those in which every result is of all ranks, and which so have an average.
inline constexpr std::array reductions{Kind::allreduce, Kind::reduce, Kind::reduce_scatter, Kind::reduce_scatterv};
std::vector<Kind> all_kinds();
bool is_scan(Kind kind);
bool is_reduction(Kind kind);  // or a scan
// Whether a buffer holds a block for each rank.
bool has_blocks(Kind kind);

struct Call {
    Kind kind = Kind::barrier;
    size_t count = 0;  // if uneven, the largest
    comm_dtype_t dtype = COMM_UINT8;
    comm_op_t op = COMM_SUM;
    int root = 0;
    int tag = 0;
    bool in_place = false;  // where the call has such a form
    bool aligned = true;
    Memories memories{Memory::malloc};
    Data data = Data::exact;
    uint64_t seed = 0;                              // of its data, its uneven counts, and what differs between ranks
    std::optional<reference::Function> function{};  // in place of the type and the operation

    [[nodiscard]] size_t element() const { return function ? function->element : reference::size_of(dtype); }
};

std::string describe(const Call& call);

// Counts and offsets are in elements.
struct Layout {
    struct Piece {
        size_t to;
        size_t count;
        std::optional<int> rank;  // whose input it is; none for the reduction
        size_t from;
    };
    struct Blocks {
        std::vector<size_t> counts;
        std::vector<size_t> offsets;
        size_t total = 0;
        bool packed = true;
    };

    size_t input = 0;
    size_t output = 0;
    std::vector<Piece> pieces;  // of the output, the rest of which must stay as it was
    Blocks sent;
    Blocks received;
    bool in_place = false;
    size_t input_at = 0;  // in the one buffer of a call in place
    size_t output_at = 0;
};

Layout layout_of(const Call& call, int rank, int size);

}  // namespace conformance
