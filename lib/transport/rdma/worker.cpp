#include "lib/transport/rdma/worker.hpp"

#include <algorithm>

namespace comm::rdma {
namespace {

// Entries of a send queue that only replies may take, so that a peer never waits for one behind this rank's data.
constexpr size_t reply_reserve = 4;

}  // namespace

Worker::Worker(const TransportContext& context, std::function<void(Connection&)> on_failure)
    : settings_(context.settings),
      log_(context.log),
      rank_(context.rank),
      ports_(find_ports(context)),
      on_failure_(std::move(on_failure)),
      port_states_(ports_.size()) {}

// Nothing is pinned until the first connection, so a job on one host pays nothing for its cards.
DeviceQueues& Worker::queues_for(const Port& port) {
    for (const auto& queues : all_queues_) {
        if (&queues->device() == port.device.get()) return *queues;
    }
    if (!pools_) pools_ = std::make_unique<Pools>(MemoryPlan::of(ports_));
    DeviceQueues& made = *all_queues_.emplace_back(
        std::make_unique<DeviceQueues>(port.device, pools_->memory.bytes(), pools_->plan.receive_cells, rank_));
    const Lock held = lock();
    working_.push_back(&made);
    for (const auto& [waker, sleeper] : sleepers_) wake(waker);  // to watch this device too
    return made;
}

std::unique_ptr<QueuePair> Worker::make_pair(const Port& port, QueuePair::Role role) {
    const std::scoped_lock setup(setup_mutex_);
    return std::make_unique<QueuePair>(queues_for(port), port, ++serials_, role);
}

// Connections

void Worker::adopt(QueuePair& queue, size_t port, Connection::Pair* pair) {
    pairs_.emplace(queue.serial(), Adopted{&queue, port, pair});
}

void Worker::disown(const QueuePair& queue) noexcept {
    const auto found = pairs_.find(queue.serial());
    if (found == pairs_.end()) return;
    if (found->second.pair != nullptr) {
        PortState& state = port_states_[found->second.port];
        state.bytes_in_flight -= queue.bytes_in_flight();
        state.live_pairs -= queue.proven() ? 1U : 0U;
    }
    pairs_.erase(found);
}

void Worker::probe(Connection& connection) {
    for (Connection::Pair& pair : connection.pairs) {
        if (probe(pair) || pair.queue->proven()) continue;
        unprobed_.emplace(connection.rails[pair.rail].port, pair.queue->serial());
    }
}

// Returns false if the completion queue has no room. A first probe is a whole packet long, since a path with too small
// an MTU passes short ones.
bool Worker::probe(Connection::Pair& pair) {
    const QueuePair& queue = *pair.queue;
    if (pair.connection->failure || queue.failure() || !queue.idle()) return true;
    if (!queue.queues().has_room(1, queue.proven())) return false;
    const Connection::Rail& rail = pair.connection->rails[pair.rail];
    Chain chain;
    chain.write({{pools_->probe.get(), queue.proven() ? 0 : cell_bytes}, queue.queues().pools().lkey},
                rail.probe_address, rail.probe_key);
    post(pair, chain);
    return true;
}

// A port that has no room does not hold up the next.
void Worker::probe_unprobed() {
    for (auto next = unprobed_.begin(); next != unprobed_.end();) {
        const auto [port, serial] = *next;
        const auto found = pairs_.find(serial);
        const bool done = found == pairs_.end() || probe(*found->second.pair);
        next = done ? unprobed_.erase(next) : unprobed_.lower_bound({port + 1, 0});
    }
}

void Worker::fail(Connection& connection, const Error& error) {
    if (connection.failure) return;
    connection.failure = error;
    connection.failed_here = true;
    on_failure_(connection);
}

// A rail that never answered has carried nothing of ours, so the others go on without it.
void Worker::note_failure(Connection::Pair& pair) {
    Connection& connection = *pair.connection;
    if (connection.failure) return;  // halting it flushes its probes, which says nothing of the port
    const Error& error = *pair.queue->failure();
    PortState& state = port_states_[connection.rails[pair.rail].port];
    const bool news = !pair.queue->proven() && !std::exchange(state.unanswered, true);
    if (pair.queue->proven() || connection.hopeful_rails() == 0) return fail(connection, error);
    log_(news ? LogLevel::warn : LogLevel::info, "{}; a link goes without that rail", error.what());
}

void Worker::fail_pair(uint64_t serial, const Error& error) {
    const auto found = pairs_.find(serial);
    if (found == pairs_.end() || found->second.queue->failure()) return;
    found->second.queue->fail(error);
    if (found->second.pair != nullptr) note_failure(*found->second.pair);
}

void Worker::fail_port(size_t port, const Error& error) {
    for (const auto& [serial, adopted] : pairs_) {
        if (adopted.port != port) continue;
        adopted.queue->fail(error);
        if (adopted.pair != nullptr) fail(*adopted.pair->connection, error);
    }
}

void Worker::fail_device(const Device& device, const Error& error) {
    for (size_t port = 0; port < ports_.size(); ++port) {
        if (ports_[port].device.get() != &device) continue;
        port_states_[port].fatal = error;
        fail_port(port, error);
    }
    std::erase_if(working_, [&](const DeviceQueues* queues) { return &queues->device() == &device; });
}

// Destroying a queue pair may remove its completions from the shared queue, so they are taken first.
void Worker::stop(Connection& connection) noexcept {
    if (connection.stopped) return;
    for (const Connection::Pair& pair : connection.pairs) pair.queue->halt();
    if_memory_allows([this] { poll(); });
    for (const Connection::Pair& pair : connection.pairs) {
        disown(*pair.queue);
        pair.queue->destroy();
    }
    if_memory_allows([this] { poll(); });
    connection.stopped = true;
    for (const auto& [waker, sleeper] : sleepers_) wake(waker);
}

// Sending

// A message takes the first queue pair that has room, and bulk data the port that will be free first.
Connection::Pair* Worker::choose(Connection& connection, Traffic traffic, RailMask rails) {
    if (connection.failure) return nullptr;
    const bool bulk = traffic == Traffic::bulk;
    const size_t requests = bulk ? Chain::most_writes + 1 : 1;
    Connection::Pair* best = nullptr;
    std::pair<double, size_t> best_load;
    for (Connection::Pair& pair : std::span(connection.pairs).subspan(bulk ? 1 : 0)) {
        const QueuePair& queue = *pair.queue;
        const bool privileged = traffic == Traffic::reply || queue.idle();
        if (!pair.live() || (rails >> pair.rail & 1) == 0 || (bulk && !queue.refilling())) continue;
        if (queue.room() < requests + (privileged ? 0 : reply_reserve)) continue;
        if (!queue.queues().has_room(requests, privileged)) continue;
        if (!bulk) return &pair;

        const size_t on_port = port_states_[connection.rails[pair.rail].port].bytes_in_flight;
        const std::pair load{static_cast<double>(on_port) / std::max(queue.port().gigabits, 1.0),
                             queue.bytes_in_flight()};
        if (best == nullptr || load < best_load) {
            best = &pair;
            best_load = load;
        }
    }
    return best;
}

Ticket Worker::post(Connection::Pair& pair, Chain& chain) {
    const size_t before = pair.queue->bytes_in_flight();
    const Ticket ticket = pair.queue->post(chain);
    port_states_[pair.connection->rails[pair.rail].port].bytes_in_flight += pair.queue->bytes_in_flight() - before;
    if (pair.queue->failure()) note_failure(pair);
    return ticket;
}

// Progress

// A device that fails takes its connections with it, and is no error of whoever happens to notice.
template <class Action>
void Worker::for_each_device(Action action) {
    for (size_t index = working_.size(); index-- > 0;) {
        DeviceQueues& queues = *working_[index];
        try {
            action(queues);
        } catch (const Error& error) {
            fail_device(queues.device(), error);
        }
    }
}

void Worker::poll() {
    bool sends_completed = false;
    for_each_device([&](DeviceQueues& queues) {
        std::array<ibv_wc, 32> room;  // NOLINT(*-member-init): only what is written is read
        for (size_t count = room.size(); count == room.size();) {
            const std::span<const ibv_wc> completions = queues.poll(room);
            count = completions.size();
            for (const ibv_wc& completion : completions) {
                const bool is_receive = DeviceQueues::is_receive(completion);
                is_receive ? on_receive(queues, completion) : on_completion(completion);
                sends_completed |= !is_receive;
            }
        }
    });
    std::erase_if(due_, [](Client* client) { return !(client->due_ = !client->reply()); });
    if (!unprobed_.empty()) probe_unprobed();
    if (!sends_completed) return;
    for (const auto& [waker, sleeper] : sleepers_) {
        if (sleeper.waits_for_room) wake(waker);
    }
}

// What comes for a channel that has been closed is dropped.
void Worker::on_receive(DeviceQueues& queues, const ibv_wc& completion) {
    Buffer cell = queues.take_cell(completion);
    if (completion.status != IBV_WC_SUCCESS || completion.byte_len < sizeof(Header)) return;
    const Bytes message(cell.get(), completion.byte_len);
    const auto header = load<Header>(message);
    const auto found = clients_.find(header.channel);
    if (found == clients_.end()) return;
    Client& client = *found->second;
    client.on_message(header, message.subspan(sizeof header), queues.short_of_cells() ? Buffer{} : std::move(cell));
    if (client.asleep_) wake(client.waker_);
}

void Worker::on_completion(const ibv_wc& completion) {
    const auto found = pairs_.find(QueuePair::serial_of(completion));
    if (found == pairs_.end() || found->second.queue->failure()) return;
    const auto [queue, port, pair] = found->second;
    const size_t bytes_before = queue->bytes_in_flight();
    const bool proven_before = queue->proven();
    queue->on_completion(completion.status);
    if (pair == nullptr) return;
    PortState& state = port_states_[port];
    state.bytes_in_flight -= bytes_before - queue->bytes_in_flight();
    if (queue->failure()) return note_failure(*pair);
    if (proven_before) return;
    ++state.live_pairs;
    state.unanswered = false;
    // The one for messages alone could not carry bulk data.
    pair->connection->proven |= pair != &pair->connection->pairs.front();
}

void Worker::defer_reply(Client& client) {
    if (client.due_) return;
    due_.push_back(&client);
    client.due_ = true;
}

void Worker::detach(uint64_t key, Client& client) noexcept {
    clients_.erase(key);
    if (std::exchange(client.due_, false)) std::erase(due_, &client);
    end_sleep(client);
}

void Worker::end_sleep(Client& client) noexcept {
    if (!std::exchange(client.asleep_, false)) return;
    if (const auto found = sleepers_.find(client.waker_); --found->second.clients == 0) sleepers_.erase(found);
}

void Worker::wake(Waker* waker) {
    if (waker != nullptr) waker->wake();
}

void Worker::arm(Client& client, Interest interest, Poller& poller) {
    Sleeper& sleeper = sleepers_[client.waker_];
    if (!std::exchange(client.asleep_, true)) ++sleeper.clients;
    sleeper.waits_for_room |= interest.departure;
    events_possible_ = true;
    for_each_device([&](DeviceQueues& queues) { poller.watch(queues.arm(), POLLIN); });
}

// Taking a device's event disarms it for all, and another sleeper may not have woken for it.
void Worker::disarm(Client& client) {
    end_sleep(client);
    if (!std::exchange(events_possible_, false)) return;
    const bool others = sleepers_.size() > sleepers_.count(client.waker_);
    for_each_device([&](DeviceQueues& queues) {
        queues.take_event();
        if (others) queues.arm();
    });
    if (others) poll();
}

}  // namespace comm::rdma
