#pragma once

#include <deque>

#include "lib/segment/file.hpp"
#include "lib/segment/inbox.hpp"

namespace comm::segment {

// The pages of a rank's peers on its host, which outlive its ring for as long as they may read from it.
using Readers = std::shared_ptr<const std::vector<PageView>>;

// Memory for the frames of one communicator at a time. It stays with that one between calls, until another needs it.
struct FrameBuffer {
    static constexpr uint64_t busy = 1;

    Offset offset = 0;
    std::atomic<uint64_t> user{0};  // the number of a ring, which is even, plus `busy` during a call
    // These two belong to whoever set `busy`.
    Readers readers;
    Phase until = 0;  // it is free once all have passed so many
};

// A process's part of its host's segment, which its communicators share. Any thread may call it.
class Segment {
public:
    Segment(std::unique_ptr<Inbox> inbox, Descriptor file) : inbox_(std::move(inbox)), file_(std::move(file)) {}

    [[nodiscard]] Inbox& inbox() const { return *inbox_; }
    [[nodiscard]] File& file() { return file_; }

    // A page that its user holds in a list of one, so that giving it back cannot fail.
    struct Lease {
        Offset offset;
        uint64_t base = 0;
        uint64_t number = 0;  // even, and of no other lease
        Readers readers{};
        Phase until = 0;  // it may be used again once all have passed so many
    };
    using Leases = std::list<Lease>;
    Leases lease_page();
    void give_back(Leases& page) noexcept;

    // Marked busy. It is the ring's `last` if no other has taken that, and never one that has a frame unread.
    FrameBuffer& lease_frames(const Lease& ring, FrameBuffer* last);
    // For a ring whose frames nobody will trust any more.
    void free_frames(const Lease& ring, FrameBuffer& last) noexcept;

private:
    Offset allocate_half();

    std::unique_ptr<Inbox> inbox_;
    File file_;
    std::mutex mutex_;
    Offset next_half_ = 0;  // of an extent
    Offset next_page_ = 0;  // in such a half
    uint64_t leases_ = 0;
    Leases returned_;
    std::deque<FrameBuffer> buffers_;
    size_t next_buffer_ = 0;
};

}  // namespace comm::segment
