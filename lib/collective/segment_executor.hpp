#pragma once

#include "lib/collective/chunking.hpp"
#include "lib/collective/copy_trials.hpp"
#include "lib/collective/local_executor.hpp"
#include "lib/memory/streaming.hpp"
#include "lib/segment/peer_memory.hpp"

namespace comm {

// Runs segment steps on a ring. A pass takes a phase for each of its chunks. Writing runs ahead of reading, as far as
// the ring has room.
//
// A writer that leaves its data in place writes only the first slot of a pass, and waits until all have passed the
// last. An uneven pass begins with one more phase, in which each writer says how long its parts are.
class SegmentExecutor final : public LocalExecutor {
public:
    // `single_copy` is COMM_SHM_SINGLE_COPY.
    SegmentExecutor(segment::Ring& ring, std::optional<bool> single_copy);

    void start(const Binding& binding, const Slicing& slicing) override;
    size_t add(const SegmentStep& step, size_t slice, size_t tick, size_t written) override;
    bool advance() override;
    [[nodiscard]] bool finished(size_t pass) const override { return pass < finished_; }
    void blockers(std::vector<Blocker>& blockers) const override;
    void abandon() noexcept override;

private:
    using Placement = segment::Placement;

    struct Pass {
        const SegmentStep* step;
        size_t slice;
        Chunking chunking{};
        segment::Phase first = 0;
        size_t phases = 0;
        size_t slots = 0;  // the first so many phases are written by this rank
        size_t written = 0;
        size_t read = 0;  // phases
        Placement placement = Placement::frame;
        size_t own_chunks = 0;  // if it is uneven

        [[nodiscard]] size_t lead() const { return step->layout.uneven ? 1 : 0; }
    };

    // What the first slot of an uneven pass says of each part.
    struct UnevenPart {
        uint64_t bytes;
        uint32_t offset;  // in each frame
        uint32_t chunks;  // of the writer

        [[nodiscard]] size_t width() const { return round_up(divide_up(bytes, chunks), cache_line); }
    };

    // How far a source of the oldest unread pass has come.
    struct Reading {
        size_t bytes = 0;  // in this slice
        size_t done = 0;
        size_t width = 0;
        size_t offset = 0;  // in each frame, if it is uneven
        size_t phases = 0;  // that have been opened
        Placement placement = Placement::frame;
        const std::byte* data = nullptr;  // of the open chunk, or of the whole block in a region
        uint64_t address = 0;             // of the whole block in a process
    };

    Placement choose_placement(const Pass& pass);
    CopyMethod choose_method(const SegmentStep& step);
    bool take_turn();

    bool share(Region& region, const SegmentStep& step);
    bool write(Pass& pass);
    bool write_lengths(const Pass& pass);
    bool write_addresses(const Pass& pass);
    bool write_chunk(const Pass& pass, size_t chunk);

    bool read(Pass& pass);
    bool open(Pass& pass, const SegmentStep::Source& source, Reading& reading);
    void open_lengths(Pass& pass, const SegmentStep::Source& source, const segment::Body& body, Reading& reading);
    void open_in_place(const Pass& pass, const SegmentStep::Source& source, const segment::Body& body,
                       Reading& reading);
    void copy(const Pass& pass, const SegmentStep::Source& source, Reading& reading);
    void reduce(const Pass& pass);
    [[nodiscard]] const std::byte* next_bytes(const Pass& pass, const SegmentStep::Source& source,
                                              const Reading& reading) const;
    [[nodiscard]] size_t offset_in_block(const Pass& pass, const SegmentStep::Source& source,
                                         const Reading& reading) const;

    [[nodiscard]] std::byte* start_of(const Block& block) const;
    [[nodiscard]] MutableBytes run_of(const Block& block, size_t slice, size_t done, size_t end) const;
    [[nodiscard]] Region* region_of(const Block& block) const;

    segment::Ring& ring_;
    segment::PeerMemory memory_;
    std::optional<bool> single_copy_;
    CopyTrials trials_;
    CopyMethod method_ = CopyMethod::plain;
    SharedWriter pool_writer_;

    const Binding* binding_ = nullptr;
    const Slicing* slicing_ = nullptr;
    std::vector<Pass> passes_;  // those that are not finished
    size_t finished_ = 0;
    std::vector<Reading> readings_;
    std::vector<std::shared_ptr<const Mapping>> regions_;  // that those read from
    std::vector<const std::byte*> operands_;
    std::vector<int> missing_;  // peers whose slots the latest turn lacked
    bool awaits_readers_ = false;
    int peer_in_use_ = 0;
};

}  // namespace comm
