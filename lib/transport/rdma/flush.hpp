#pragma once

#include "lib/transport/rdma/registration_cache.hpp"
#include "lib/transport/rdma/worker.hpp"

namespace comm::rdma {

// A completion says that a card has issued its writes to a GPU, not that they have arrived. PCIe lets no read overtake
// them, so the card reads a byte back from the GPU, through a queue pair that is connected to itself.
class Flusher {
public:
    // The reads of one flush, by rail.
    struct Reads {
        std::array<std::shared_ptr<QueuePair>, most_rails> pairs;
        std::array<Ticket, most_rails> tickets{};
    };

    explicit Flusher(Worker& worker) : worker_(worker), pairs_(worker.ports().size()) {}

    // These two take the worker's lock. A card may accept a GPU's memory and still have no path to it, so `prove`
    // throws unless the port reads `expected` there. `mend` replaces a queue pair that failed with its port.
    void prove(size_t port, const std::byte* on_gpu, uint32_t key, std::byte expected);
    void mend(size_t port);

    // Call it, with the lock, until it says that all which these rails have written to the GPU is there.
    bool flush(Connection& connection, const std::byte* on_gpu, const Keys& keys, Reads& reads);

private:
    void make_pair(size_t port);

    Worker& worker_;
    std::vector<std::shared_ptr<QueuePair>> pairs_;  // by port
};

}  // namespace comm::rdma
