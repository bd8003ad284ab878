// What one run of the suite covers, from its environment:
//
//   CONFORMANCE_TRANSPORT  shm (the default), tcp, rdma or a plug-in's path
//                          shm+X: shared memory within uneven hosts, and X between them
//                          some-X: one host, on which some ranks allow only X
//   CONFORMANCE_RANKS      the sizes of its jobs; by default 1,2,3,4,5,8
//   CONFORMANCE_MEMORY     some of malloc,pool,registered,mixed; by default all. Mixed differs from buffer to buffer.
//                          With a GPU: device,device-pool,device-mixed,some-device. In the last, a third of the ranks
//                          have no GPU, and the others now and then pass host memory.
//   CONFORMANCE_TIERS      as COMM_DEVICE_TIERS. Each pair must take the best of them that its transport has.
//   CONFORMANCE_GRAPHS     1: ranks with a GPU make most calls by capturing them into a graph, and replaying that
//   CONFORMANCE_LENGTH     full (the default), short, or soak, in which every algorithm moves 256 MiB
//   CONFORMANCE_SEED       for every random choice; by default 1
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/conformance/buffer.hpp"
#include "tests/harness/ranks.hpp"

namespace conformance {

// The kinds of memory from which each of a call's buffers, on each rank, takes one.
using Memories = std::vector<Memory>;

struct Setup {
    static Setup from_environment();

    [[nodiscard]] harness::Job job(int size, harness::Environment environment = {}) const;
    // What comm_get_transport should say. Empty for a plug-in, whose name is its own affair.
    [[nodiscard]] std::string transport_between(int rank, int peer) const;
    [[nodiscard]] bool has_gpu(int rank) const;
    // What comm_get_device_tier should say.
    [[nodiscard]] std::string tier_between(int rank, int peer) const;
    // Whether ranks are grouped into hosts, so that narrow floats may be rounded once per level.
    [[nodiscard]] bool has_levels() const { return placement != Placement::uniform; }
    template <class T>
    [[nodiscard]] T by_length(const T& full, const T& brief) const {
        return is_short ? brief : full;
    }

    enum class Placement { uniform, hosts, choices };
    Placement placement = Placement::uniform;
    std::string transport;
    std::string tiers;
    std::vector<int> sizes;
    std::vector<Memories> memories;
    bool uses_graphs = false;
    bool is_short = false;
    bool is_soak = false;
    uint64_t seed = 1;
};

}  // namespace conformance
