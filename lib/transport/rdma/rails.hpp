#pragma once

#include <bit>
#include <memory>
#include <span>
#include <vector>

#include "lib/base/wire.hpp"
#include "lib/memory/mapping.hpp"
#include "lib/transport/link.hpp"
#include "lib/transport/rdma/flush.hpp"
#include "lib/transport/rdma/protocol.hpp"
#include "lib/transport/rdma/queue_pair.hpp"
#include "lib/transport/rdma/registration_cache.hpp"

namespace comm::rdma {

// The registered memory of one end of a link, and a queue pair on each port that has a match at the other end.
// Rail 0 must work, and carries all that is small. Any other joins in once its probe has been answered.
class Rails {
public:
    Rails(std::span<const Port> ports, const Log& log, Counter& writes);

    [[nodiscard]] Message address() const;
    void connect(Bytes peer_address, bool leads, const Settings& settings);
    // Sends the probes on its first call. They are answered in `poll`.
    bool proven();

    [[nodiscard]] MutableBytes send_buffer() const { return send_buffer_.bytes(); }
    [[nodiscard]] Bytes receive_buffer() const { return receive_buffer_.bytes(); }
    [[nodiscard]] uint64_t epoch_slot() const;

    // Sending leaves a few entries of the send queue free, so that emptying a frame can always be told to the peer.
    [[nodiscard]] bool can_send(size_t rail) const { return rails_[rail]->pair.room() > 2 * reply_entries; }
    [[nodiscard]] bool can_reply() const { return rails_[0]->pair.room() >= reply_entries || rails_[0]->failed(); }
    // The rails take large writes in turn.
    [[nodiscard]] size_t next_stripe() const;
    [[nodiscard]] size_t count() const { return rails_.size(); }

    // Each of these is one write, which also carries the credits that are owed.
    void write_buffer(size_t rail, size_t offset, size_t bytes, Kind kind, uint32_t detail);
    void write_epoch(uint64_t slot, uint32_t detail);
    void write_to_frame(size_t rail, Bytes source, const Registration& mr, size_t offset, uint32_t place);
    void write_to_grant(size_t rail, Bytes source, const Registration& mr, const Grant& grant);

    // Owes the peer a credit, and writes only if enough are owed that the peer could run short.
    void release_frame(size_t size_class);
    [[nodiscard]] std::array<uint32_t, most_rails> remote_keys(const Registration& mr) const;
    // Of what every rail has written to the GPU that holds this byte.
    void start_flush(const std::byte* on_gpu, const Registration& mr);
    bool flushed();

    // Calls `handle(immediate, bytes)` for each write that has landed.
    template <class Handler>
    void poll(Handler handle);
    // Throws if a rail in use has failed.
    void check();
    [[nodiscard]] bool settled() const;
    bool delivered();

    void arm(Poller& poller);
    void disarm();
    void reset() noexcept;

private:
    static constexpr size_t reply_entries = 2;  // credits, and a grant

    struct RailAddress {
        Endpoint endpoint;
        uint64_t receive_buffer;
        uint64_t epoch_slot;
        uint32_t receive_key;
        uint32_t epoch_key;
    };

    struct Rail {
        size_t port;
        MemoryRegion barrier;
        MemoryRegion receive_buffer;
        MemoryRegion send_buffer;
        QueuePair pair;
        RailAddress peer{};
        uint64_t last_zero_copy = 0;  // the last write that reads the caller's memory
        uint64_t last_message = 0;    // the last write that the peer cannot do without
        bool dropped = false;
        std::unique_ptr<Flush> flush{};  // made on first need

        [[nodiscard]] bool proven() const { return pair.completed() > 0; }
        [[nodiscard]] bool failed() const { return pair.failure().has_value(); }
    };

    [[nodiscard]] Device& device(const Rail& rail) const { return *ports_[rail.port].device; }
    [[nodiscard]] Write buffer_write(const Rail& rail, size_t offset, size_t bytes) const;
    void post(size_t rail, Write write, Kind kind, uint32_t detail);
    void report_events(const Rail& rail) const;

    std::span<const Port> ports_;
    const Log* log_;
    const Settings* settings_ = nullptr;
    Counter* writes_;
    Mapping barrier_{sizeof(uint64_t)};
    Mapping receive_buffer_{buffer_bytes};
    Mapping send_buffer_{buffer_bytes};
    std::vector<std::unique_ptr<Rail>> rails_;
    PerClass owed_{};
    size_t last_stripe_ = 0;
};

template <class Handler>
void Rails::poll(Handler handle) {
    std::array<WriteCompletion, QueuePair::batch> completions;
    for (const auto& rail : rails_) {
        for (size_t count = completions.size(); count == completions.size();) {
            count = rail->pair.poll(completions);
            for (const WriteCompletion& completion : std::span(completions).first(count)) {
                handle(std::bit_cast<Immediate>(completion.immediate), completion.bytes);
            }
        }
    }
}

}  // namespace comm::rdma
