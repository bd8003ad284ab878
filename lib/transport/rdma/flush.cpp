#include "lib/transport/rdma/flush.hpp"

#include <thread>

namespace comm::rdma {

void Flusher::make_pair(size_t port) {
    const Port now = refresh(worker_.ports()[port], worker_.settings());
    std::shared_ptr<QueuePair> made = worker_.make_pair(now, QueuePair::Role::flush);
    made->connect(now.address, made->endpoint(), worker_.settings());
    const Worker::Lock lock = worker_.lock();
    if (pairs_[port] && !pairs_[port]->failure()) return;  // another thread was quicker
    worker_.adopt(*made, port, nullptr);
    if (const std::shared_ptr<QueuePair> failed = std::exchange(pairs_[port], std::move(made))) {
        worker_.disown(*failed);
        failed->destroy();
    }
}

void Flusher::mend(size_t port) {
    {
        const Worker::Lock lock = worker_.lock();
        if (!pairs_[port] || !pairs_[port]->failure()) return;
    }
    make_pair(port);
}

void Flusher::prove(size_t port, const std::byte* on_gpu, uint32_t key, std::byte expected) {
    make_pair(port);
    Worker::Lock lock = worker_.lock();
    const std::shared_ptr<QueuePair> pair = pairs_[port];
    const std::string name = pair->port().name();
    BufferPool& cells = worker_.pools().cells;
    const Time deadline = Clock::now() + 30s;
    const auto await = [&](auto done) {
        for (worker_.poll(); !done(); worker_.poll()) {
            if (Clock::now() > deadline) pair->fail(Error(COMM_ERR_TIMEOUT, "{} gets no answer", name));
            if (pair->failure()) {
                pair->destroy();
                throw Error(COMM_ERR_SYSTEM, "cannot read back from the GPU: {}", pair->failure()->what());
            }
            lock.unlock();
            std::this_thread::sleep_for(100us);
            lock.lock();
        }
    };
    await([&] { return !pair->failure() && pair->room() > 0 && cells.available() > 0; });
    const Buffer sink = cells.take();
    *sink = ~expected;
    Chain chain;
    chain.read({{sink.get(), 1}, pair->queues().pools().lkey}, address_of(on_gpu), key);
    const Ticket ticket = pair->post(chain);
    await([&] { return pair->completed(ticket); });
    if (*sink != expected) {
        throw Error(COMM_ERR_DEVICE, "{} reads wrong bytes from the GPU (check the IOMMU and PCIe ACS)", name);
    }
}

bool Flusher::flush(Connection& connection, const std::byte* on_gpu, const Keys& keys, Reads& reads) {
    if (connection.failure) return false;
    bool done = true;
    for (size_t rail = 0; rail < connection.rails.size(); ++rail) {
        if (((keys.rails & connection.hopeful_rails()) >> rail & 1) == 0) continue;
        std::shared_ptr<QueuePair>& pair = reads.pairs[rail];
        if (!pair) pair = pairs_[connection.rails[rail].port];
        if (pair->failure()) {
            worker_.fail(connection,
                         Error(COMM_ERR_PEER_LOST, "cannot read back from the GPU: {}", pair->failure()->what()));
            return false;
        }
        if (reads.tickets[rail] == 0 && pair->room() > 0 && pair->queues().has_room(1, true)) {
            Chain chain;
            chain.read({{worker_.pools().probe.get(), 1}, pair->queues().pools().lkey}, address_of(on_gpu),
                       keys.remote[rail]);
            reads.tickets[rail] = pair->post(chain);
        }
        done &= reads.tickets[rail] != 0 && pair->completed(reads.tickets[rail]);
    }
    return done;
}

}  // namespace comm::rdma
