// The latency of a short call is mostly instructions. So its steps are first run in plain order, whole, for as long as
// that needs no more than a brief spin; the executor takes over at the first step that needs more.
#pragma once

#include <sched.h>

#include "lib/call/call.hpp"
#include "lib/collective/executor.hpp"

namespace comm {

// How often a call may look again for what it lacks, in all.
class Patience {
public:
    // For a few microseconds if the caller is blocked anyway, which outlasts the transfer of any short step.
    static Patience spinning(bool blocked) { return {blocked ? long_spin : brief_spin, false}; }
    // Where ranks share cores, every return through the engine would run on cold caches.
    static Patience yielding(bool may_yield) { return {may_yield ? 8U : 0U, true}; }

    [[nodiscard]] bool yields() const { return yields_; }
    bool pause() {
        if (left_ == 0) return false;
        --left_;
        if (yields_) sched_yield();
        return true;
    }
    // A look at a link may be a system call, so it never gets the longer spin.
    bool pause_for_link() {
        left_ = std::min(left_, brief_spin);
        return pause();
    }

private:
    static constexpr unsigned brief_spin = 256;
    static constexpr unsigned long_spin = 4096;

    Patience(unsigned times, bool yields) : left_(times), yields_(yields) {}

    unsigned left_;
    bool yields_;
};

// `find_link(peer)` gives a link, or null if it is not made yet.
template <class FindLink>
class ShortPath {
public:
    // `ring` may be null. `operands` has room for one from every rank.
    ShortPath(const Schedule& schedule, const Call& call, uint64_t digest, FindLink find_link, segment::Ring* ring,
              std::span<const std::byte*> operands, Patience patience)
        : schedule_(schedule),
          call_(call),
          digest_(digest),
          find_link_(find_link),
          ring_(ring),
          operands_(operands),
          patience_(patience) {}

    Progress run() {
        try {
            for (const Step& step : schedule_.steps()) {
                if (!run(step)) break;
                ++progress_.steps;
            }
        } catch (const Error& error) {
            if (peer_ < 0) throw;
            throw LinkFailure{peer_, error};
        }
        return progress_;
    }

private:
    bool run(const Step& step) {
        const StepHeader header{digest_, step.block.bytes};
        switch (step.kind) {
        case Step::Kind::send: return send(step, header);
        case Step::Kind::receive: return receive(step, header);
        case Step::Kind::reduce: return reduce(step, header);
        case Step::Kind::copy: return copy(step);
        case Step::Kind::signal: return use(step.peer) && link_->signal().notify(header);
        case Step::Kind::wait: return wait(step, header);
        case Step::Kind::segment: return share(schedule_.segment_step(step));
        }
        return false;
    }

    bool send(const Step& step, const StepHeader& header) {
        if (!use(step.peer)) return false;
        const size_t accepted = link_->stream().send(bytes_of(header), locate(step.block));
        link_->counters().sent.add(accepted - std::min(accepted, sizeof header));
        if (accepted == sizeof header + header.bytes) return true;
        progress_.sent = accepted;
        return false;
    }

    bool receive(const Step& step, const StepHeader& header) {
        const std::byte* const data = arrival(step.peer, header);
        if (data == nullptr) return false;
        copy_bytes(locate(step.block), {data, header.bytes});
        link_->counters().copied.add(header.bytes);
        consume(*link_, header);
        return true;
    }

    bool reduce(const Step& step, const StepHeader& header) {
        const std::span<const Operand> operands = schedule_.operands(step);
        const std::span<const std::byte*> sources = operands_.first(operands.size());
        for (size_t i = 0; i < operands.size(); ++i) {
            const bool local = operands[i].peer == Operand::local;
            sources[i] = local ? locate(operands[i].block).data() : arrival(operands[i].peer, header);
            if (!local && sources[i] == nullptr) return false;
        }
        if (header.bytes > 0) call_.reduction().run(locate(step.block), sources, step.division);
        for (const Operand& operand : operands) {
            if (operand.peer != Operand::local && use(operand.peer)) consume(*link_, header);
        }
        return true;
    }

    bool copy(const Step& step) {
        const Bytes from = locate(schedule_.operands(step).front().block);
        if (const MutableBytes into = locate(step.block); into.data() != from.data()) copy_bytes(into, from);
        return true;
    }

    bool wait(const Step& step, const StepHeader& header) {
        if (!use(step.peer)) return false;
        Arrival arrival = link_->signal().test(header);
        while (arrival == Arrival::none && spin()) arrival = link_->signal().test(header);
        return arrival == Arrival::matching;
    }

    // A segment step that fits one slot. Nothing is read until all has come, so the executor can take over before that.
    bool share(const SegmentStep& step) {
        segment::Ring& ring = *ring_;
        const segment::Phase phase = ring.next_phase();
        const Chunking chunking(step.layout, step.layout.longest, ring.largest_frame());
        if (chunking.width() < step.layout.longest) return false;
        const bool writes = !step.parts.empty();
        if (writes && !write_slot(step, chunking, phase)) return false;
        if (!find_sources(step, chunking, phase)) {
            progress_.sent = writes ? 1 : 0;
            ring.wake_sleepers();
            return false;
        }
        ring.claim_slot(phase + 1);
        read_sources(step);
        ring.pass(ring.take_phases(1) + 1);
        ring.wake_sleepers();
        // The next frame is likely as long, and its lines can be won back from their readers before it is due.
        if (writes && !chunking.is_inline() && !ring.crowded() && SharedWriter::is_short(chunking.bytes(0)))
            claim_lines(ring.next_frame());
        return true;
    }

    bool write_slot(const SegmentStep& step, const Chunking& chunking, segment::Phase phase) {
        peer_ = -1;
        std::optional<MutableBytes> room;
        do {
            room = chunking.is_inline() ? ring_->reserve_inline(phase) : ring_->reserve_frame(phase, chunking.bytes(0));
        } while (!room && patience_.pause());
        if (!room) return false;
        const size_t stride = chunking.stride(0);
        for (const SegmentStep::Part& part : step.parts)
            ring_->fill(room->subspan(static_cast<size_t>(part.index) * stride), locate(part.block));
        ring_->publish(phase, digest_);
        if (patience_.yields()) ring_->wake_sleepers();
        for (const SegmentStep::Part& part : step.parts) count_written(*ring_, step, part, part.block.bytes, true);
        return true;
    }

    // The executor reports a slot that does not match.
    bool find_sources(const SegmentStep& step, const Chunking& chunking, segment::Phase phase) {
        const size_t stride = chunking.stride(0);
        for (size_t i = 0; const SegmentStep::Source& source : step.sources) {
            if (source.peer == SegmentStep::Source::local) {
                operands_[i++] = locate(source.from).data();
                continue;
            }
            const segment::Ring::Peer& peer = ring_->peer(peer_ = source.peer);
            const segment::Slot* slot = peer.slot(phase);
            while (slot == nullptr && patience_.pause()) slot = peer.slot(phase);
            if (slot == nullptr || slot->digest != digest_) return false;
            const Bytes all = chunking.is_inline()
                                  ? Bytes(slot->payload)
                                  : ring_->frame(load<segment::Body>(slot->payload), chunking.bytes(0));
            operands_[i++] = all.subspan(static_cast<size_t>(source.part) * stride).data();
        }
        return true;
    }

    void read_sources(const SegmentStep& step) {
        if (step.layout.reduces && !step.sources.empty() && step.sum.bytes > 0) {
            call_.reduction().run(locate(step.sum), operands_.first(step.sources.size()), step.division);
        }
        for (size_t i = 0; const SegmentStep::Source& source : step.sources) {
            const Bytes from(operands_[i++], source.into.bytes);
            const MutableBytes into = locate(source.into);
            if (!step.layout.reduces && into.data() != from.data()) copy_bytes(into, from);
            if (source.peer == SegmentStep::Source::local || from.empty()) continue;
            const segment::Ring::Peer& peer = ring_->peer(source.peer);
            peer.verify();
            peer.counters().received.add(from.size());
            if (!step.layout.reduces) peer.counters().copied.add(from.size());
        }
    }

    // The data of the peer's next message, if all of it is there and matches. The executor reports one that does not.
    const std::byte* arrival(int peer, const StepHeader& header) {
        if (!use(peer)) return nullptr;
        const size_t whole = sizeof header + header.bytes;
        Bytes arrived = link_->stream().peek(sizeof header, whole);
        while (arrived.empty() && spin()) arrived = link_->stream().peek(sizeof header, whole);
        return arrived.size() >= whole && load<StepHeader>(arrived) == header ? arrived.subspan(sizeof header).data()
                                                                              : nullptr;
    }

    static void consume(Link& link, const StepHeader& header) {
        link.stream().consume(sizeof header + header.bytes);
        link.counters().received.add(header.bytes);
    }

    bool use(int peer) { return (link_ = find_link_(peer_ = peer)) != nullptr; }
    bool spin() { return !patience_.yields() && patience_.pause_for_link(); }

    [[nodiscard]] MutableBytes locate(const Block& block) const {
        if (block.bytes == 0) return {};
        // A schedule writes the input only when the call is in place.
        std::byte* const base =
            block.buffer == Buffer::input ? const_cast<std::byte*>(call_.input.data()) : call_.output.data();
        return {base + block.offset, block.bytes};
    }

    const Schedule& schedule_;
    const Call& call_;
    uint64_t digest_;
    FindLink find_link_;
    segment::Ring* ring_;
    std::span<const std::byte*> operands_;
    Patience patience_;
    Progress progress_;
    int peer_ = 0;
    Link* link_ = nullptr;
};

}  // namespace comm
