#pragma once

#include "lib/memory/mapping.hpp"
#include "lib/transport/rdma/queue_pair.hpp"

namespace comm::rdma {

// A completion says that a card has issued its writes to a GPU, not that they have arrived. PCIe lets no read overtake
// them, so the card reads a byte back from the GPU, through a queue pair that is connected to itself.
class Flush {
public:
    Flush(const Port& port, const Settings& settings);

    // One at a time.
    void start(const std::byte* on_gpu, uint32_t key);
    // Throws if the read failed.
    bool done();
    [[nodiscard]] std::byte byte_read() const { return sink_.bytes().front(); }

private:
    Mapping sink_{1};
    MemoryRegion registration_;
    QueuePair pair_;
};

}  // namespace comm::rdma
