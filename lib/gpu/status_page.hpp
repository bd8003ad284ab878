#pragma once

#include <map>

#include "lib/gpu/kernel/layout.hpp"
#include "lib/segment/segment.hpp"

namespace comm::gpu {

// Where the ranks of a host that share their arenas tell each other which calls go through the host. A rank with host
// buffers runs no kernel, so it could not say so in an arena. Each has a page of the host's segment.
class StatusPage {
public:
    struct Status {
        // For each sequence, the count of the latest call that went through the host.
        std::array<std::atomic<uint64_t>, kernel::message_sequences + 1> staged;
        // The receives that wait in the host's match queues, from each place and from any.
        std::array<std::atomic<uint64_t>, kernel::most_places + 1> receives;
    };
    struct Address {
        segment::Offset page;  // 0 without a segment
        uint64_t base;
        uint64_t pid_namespace;
        int64_t pid;
    };

    // Without a segment it serves only this rank's messages to itself.
    explicit StatusPage(std::shared_ptr<segment::Segment> segment);
    StatusPage(const StatusPage&) = delete;
    ~StatusPage();

    [[nodiscard]] Address address() const;
    void connect(uint32_t place, const Address& peer);

    [[nodiscard]] Status& own() const { return *own_; }
    // Of a place that was not connected, this rank's own.
    [[nodiscard]] const Status& of(uint32_t place) const;

    // Says that this rank's kernels will never write to its peers' arenas again.
    void leave() noexcept;
    // Whether all peers have said that, or have died.
    [[nodiscard]] bool all_peers_have_left() const;

private:
    struct Peer {
        Address address;
        segment::PageView view;
    };

    std::shared_ptr<segment::Segment> segment_;
    segment::Segment::Leases lease_;
    std::unique_ptr<Status> private_;
    Status* own_;
    std::map<uint32_t, Peer> peers_;
};

}  // namespace comm::gpu
