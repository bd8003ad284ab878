#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "lib/base/settings.hpp"
#include "lib/transport/rdma/port.hpp"

namespace comm::rdma {

// What the other end needs in order to connect. It travels in the handshake.
struct Endpoint {
    PortAddress address;
    uint16_t unused;
    uint32_t number;
    uint32_t first_packet;
};

struct Write {
    Bytes source;
    uint32_t source_key;
    uint64_t target;
    uint32_t target_key;
    std::optional<uint32_t> immediate;
    bool signalled;       // whether the caller will wait for this very write to complete
    bool on_gpu = false;  // so that the processor cannot copy it inline
};

// A peer's write with an immediate, all of whose bytes are in place.
struct WriteCompletion {
    uint32_t immediate;
    uint32_t bytes;
};

// A reliable-connected queue pair that writes, or reads for a flush, with a completion queue and channel of its own.
// Once connected it does not throw: the first failure is kept, since what landed before it is still good.
class QueuePair {
public:
    class Builder;
    static constexpr size_t batch = 16;

    [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
    void connect(const Endpoint& peer, const Settings& settings);

    // Writes are numbered from 1, and complete in order.
    [[nodiscard]] uint64_t posted() const { return posted_; }
    [[nodiscard]] uint64_t signalled() const { return signalled_; }
    [[nodiscard]] uint64_t completed() const { return completed_; }
    [[nodiscard]] size_t room() const { return granted_.max_send_wr - (posted_ - completed_); }
    // Needs room.
    void post(const Write& write);
    void post_read(MutableBytes sink, uint32_t sink_key, uint64_t source, uint32_t source_key);

    // Takes completions until there are none left or `landings` is full, and returns how many it filled.
    size_t poll(std::span<WriteCompletion, batch> completions);

    // Makes the descriptor that it returns readable at the next completion.
    int arm();
    void disarm();

    // Once this returns, the card neither reads nor writes memory for this queue pair.
    void reset() noexcept;

    [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

private:
    explicit QueuePair(const Port& port) : port_(&port) {}

    void modify(ibv_qp_attr attributes, int mask, const char* action);
    void post_receives(size_t count);
    void fail(const char* action, const char* call, int code);
    void fail(ibv_wc_status status);

    const Port* port_;
    Owner<ibv_comp_channel> channel_;
    Owner<ibv_cq> completions_;
    Owner<ibv_qp> pair_;
    ibv_qp_cap granted_{};
    Endpoint endpoint_{};
    uint64_t posted_ = 0;
    uint64_t signalled_ = 0;
    uint64_t completed_ = 0;
    size_t receives_used_ = 0;
    std::optional<Error> failure_;
    bool cause_known_ = false;
};

// Fits what is wanted to the device's limits. The queue pair then works with what the device really gave.
class QueuePair::Builder {
public:
    explicit Builder(const Port& port) : port_(&port) {}

    Builder& sends(uint32_t depth);
    Builder& receives(uint32_t depth);
    Builder& scatter_entries(uint32_t entries);
    Builder& inline_bytes(uint32_t bytes);
    // The other end may read, and not write.
    Builder& for_reads();

    [[nodiscard]] QueuePair build() const;

private:
    const Port* port_;
    ibv_qp_cap wanted_{};
    unsigned access_ = IBV_ACCESS_REMOTE_WRITE;
};

}  // namespace comm::rdma
