#pragma once

#include <list>

#include "lib/base/settings.hpp"
#include "lib/transport/link.hpp"
#include "lib/transport/rdma/device_queues.hpp"
#include "lib/transport/rdma/protocol.hpp"

namespace comm::rdma {

// What the other end needs in order to connect, besides the port's address.
struct Endpoint {
    uint32_t number;
    uint32_t first_packet;
};

// Registered memory that a request reads or, for a read, fills.
struct Span {
    Bytes bytes;
    uint32_t key = 0;
};

// Requests that are posted with one doorbell, and complete as one.
class Chain {
public:
    static constexpr size_t most_writes = 8;
    using Buffers = std::array<Buffer, most_writes + 1>;

    Chain() = default;
    Chain(const Chain&) = delete;
    Chain& operator=(const Chain&) = delete;

    void write(Span source, uint64_t target, uint32_t target_key);
    void read(Span sink, uint64_t source, uint32_t source_key);
    void send(Span first, Span second = {});
    // The bytes need no registration, and must stay only until the chain is posted.
    void send_inline(Bytes bytes);
    // Until the chain has completed.
    void keep(Buffer buffer) { buffers_[buffer_count_++] = std::move(buffer); }
    [[nodiscard]] size_t size() const { return request_count_; }

private:
    friend class QueuePair;

    ibv_send_wr& add(ibv_wr_opcode opcode, Span first, Span second = {});

    std::array<ibv_send_wr, most_writes + 1> requests_;  // only what is written is read
    std::array<ibv_sge, most_writes + 2> entries_;
    Buffers buffers_;
    size_t request_count_ = 0;
    size_t entry_count_ = 0;
    size_t buffer_count_ = 0;
    size_t bytes_ = 0;
};

// A reliable-connected queue pair on a device's shared queues. Only setting it up throws.
class QueuePair {
public:
    enum class Role : uint8_t {
        messages,  // a short queue, with as much inline data as the device allows
        bulk,      // a longer one of small requests
        flush,     // the other end may read, and not write
    };
    // With its headers, the most that fits a 256-byte request.
    static constexpr uint32_t wanted_inline = 220;
    // Bulk data is posted in batches, from when the queue has drained to the one mark until it has reached the other.
    // The low one is a longest stripe, which completes at once, and a round trip's worth at 400 Gb/s.
    static constexpr size_t low_water = 3 * mib / 2;
    static constexpr size_t high_water = 4 * mib;

    // Completions and events carry `serial`, which no other queue pair of the job has.
    QueuePair(DeviceQueues& queues, Port port, uint64_t serial, Role role);
    QueuePair(const QueuePair&) = delete;
    QueuePair& operator=(const QueuePair&) = delete;
    ~QueuePair() { destroy(); }
    static uint64_t serial_of(const ibv_wc& completion) { return completion.wr_id / 2; }

    [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
    // May block for a second, while the kernel asks for the peer's link-layer address.
    void connect(const PortAddress& address, const Endpoint& peer, const Settings& settings);

    [[nodiscard]] uint64_t serial() const { return serial_; }
    [[nodiscard]] const Port& port() const { return port_; }
    [[nodiscard]] DeviceQueues& queues() const { return *queues_; }
    [[nodiscard]] size_t most_inline() const { return most_inline_; }
    [[nodiscard]] size_t room() const { return depth_ - requests_; }
    [[nodiscard]] size_t bytes_in_flight() const { return bytes_; }
    // Whether bulk data may be posted now.
    [[nodiscard]] bool refilling() const { return refilling_ && bytes_ < high_water; }
    [[nodiscard]] bool idle() const { return in_flight_.empty(); }
    // Whether the peer's card has ever answered.
    [[nodiscard]] bool proven() const { return completed_ > 0; }

    // Needs room.
    Ticket post(Chain& chain);
    [[nodiscard]] bool completed(Ticket ticket) const { return ticket <= completed_; }
    void on_completion(ibv_wc_status status);

    [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }
    void fail(const Error& error);
    // Ends its work. What had arrived can then be polled.
    void halt() noexcept;
    // Once this returns, the card neither reads nor writes memory for it.
    void destroy() noexcept;

private:
    struct InFlight {
        size_t requests;
        size_t bytes;
        Chain::Buffers buffers;
    };

    ibv_qp* create(uint32_t inline_bytes);
    ibv_qp* create_with_most_inline();
    void modify(ibv_qp_attr attributes, int mask, const char* action);
    void retire();

    DeviceQueues* queues_;
    Port port_;
    uint64_t serial_;
    Owner<ibv_qp> pair_;
    size_t depth_ = 0;
    size_t most_inline_ = 0;
    Endpoint endpoint_{};
    std::list<InFlight> in_flight_;
    size_t requests_ = 0;
    size_t bytes_ = 0;
    bool refilling_ = true;
    Ticket posted_ = 0;
    Ticket completed_ = 0;
    std::optional<Error> failure_;
};

// How long a card tries before it gives up on a packet.
Duration retry_time(const Settings& settings);

}  // namespace comm::rdma
