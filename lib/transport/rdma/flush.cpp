#include "lib/transport/rdma/flush.hpp"

#include <array>

namespace comm::rdma {
namespace {

constexpr uint32_t depth = 64;  // a queue pair refuses to be much shorter

}  // namespace

Flush::Flush(const Port& port, const Settings& settings)
    : registration_(port.device->pin(sink_.bytes(), Rights::sink)),
      pair_(QueuePair::Builder(port).sends(depth).receives(depth).scatter_entries(1).for_reads().build()) {
    pair_.connect(pair_.endpoint(), settings);
}

void Flush::start(const std::byte* on_gpu, uint32_t key) {
    pair_.post_read(sink_.bytes().first(1), registration_->lkey, reinterpret_cast<uintptr_t>(on_gpu), key);
}

bool Flush::done() {
    std::array<WriteCompletion, QueuePair::batch> none;
    pair_.poll(none);
    if (const std::optional<Error>& failure = pair_.failure()) {
        throw Error(COMM_ERR_SYSTEM, "cannot read back from the GPU: {}", failure->what());
    }
    return pair_.completed() == pair_.posted();
}

}  // namespace comm::rdma
