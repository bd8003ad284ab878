#include "lib/collective/segment_executor.hpp"

namespace comm {
namespace {

// Leaving data in place costs its writer a wait for the readers, which a short copy does not.
constexpr size_t smallest_in_region = 16 * kib;
constexpr size_t smallest_trial = 8 * kib;
constexpr size_t smallest_kernel_copy = 32 * kib;
constexpr size_t largest_kernel_copy = 1 * mib;
// Each is asked for its state when the wait grows long, and any of them leads to its cause.
constexpr size_t most_named = 4;

bool is_local(const SegmentStep::Source& source) { return source.peer == SegmentStep::Source::local; }

}  // namespace

// With room for a step that reads from every peer, so that a short call allocates nothing even on its first long wait.
SegmentExecutor::SegmentExecutor(segment::Ring& ring, std::optional<bool> single_copy)
    : ring_(ring), memory_(ring), single_copy_(single_copy) {
    passes_.reserve(2);
    readings_.reserve(ring.peers().size() + 1);
    operands_.reserve(ring.peers().size() + 1);
    missing_.reserve(most_named);
}

void SegmentExecutor::start(const Binding& binding, const Slicing& slicing) {
    binding_ = &binding;
    slicing_ = &slicing;
    finished_ = 0;
    trials_.end();
}

size_t SegmentExecutor::add(const SegmentStep& step, size_t slice, size_t /*tick*/, size_t written) {
    if (finished_ == 0 && passes_.empty()) method_ = choose_method(step);
    Pass pass{.step = &step, .slice = slice, .written = written};
    size_t own_chunks = 0;
    if (step.layout.uneven) {
        const size_t padding = step.parts.size() * cache_line;
        own_chunks = pass.own_chunks = step.layout.longest / (ring_.largest_frame() - padding) + 1;
        pass.phases = 1 + own_chunks;
    } else {
        pass.chunking = {step.layout, slicing_->bytes_in({.bytes = step.layout.longest}, slice), ring_.largest_frame()};
        pass.phases = pass.chunking.chunks();
        for (const SegmentStep::Part& part : step.parts)
            own_chunks = std::max(own_chunks, pass.chunking.chunks_of(slicing_->bytes_in(part.block, slice)));
    }
    pass.first = ring_.take_phases(pass.phases);
    if (!step.parts.empty()) {
        pass.placement = choose_placement(pass);
        pass.slots = pass.lead() + (pass.placement == Placement::frame ? own_chunks : 1);
    }
    passes_.push_back(pass);
    return finished_ + passes_.size() - 1;
}

// All the parts of a step lie in one buffer.
segment::Placement SegmentExecutor::choose_placement(const Pass& pass) {
    const SegmentStep& step = *pass.step;
    const Block* longest = &step.parts.front().block;
    for (const SegmentStep::Part& part : step.parts) {
        const bool overwritten = step.layout.reduces && !step.sources.empty() && part.block.bytes > 0 &&
                                 step.sum.bytes > 0 && start_of(part.block) == start_of(step.sum);
        if (overwritten || part.block.buffer == Buffer::scratch) return Placement::frame;
        if (part.block.bytes > longest->bytes) longest = &part.block;
    }
    if (longest->bytes < smallest_in_region) return Placement::frame;
    Region* const region = region_of(step.parts.front().block);
    if (region != nullptr && share(*region, step)) return Placement::region;
    if (method_ != CopyMethod::kernel || step.layout.reduces) return Placement::frame;
    if (memory_.may_be_copied({start_of(*longest), longest->bytes})) return Placement::process;
    trials_.cancel();
    return Placement::frame;
}

// By a call's first step. The kernel is slower than a plain copy, so it can win only where it saves a rank much of its
// work: where the rank both writes and reads, does not reduce, and its parts have few readers.
CopyMethod SegmentExecutor::choose_method(const SegmentStep& step) {
    constexpr size_t most_readers = 3;
    const size_t streams = step.layout.uneven ? 1 : std::max(step.parts.size(), step.sources.size());
    const size_t bytes = step.layout.longest * std::max<size_t>(streams, 1);
    if (bytes < smallest_trial) return CopyMethod::plain;
    const CopyTrials::Role role{.writes = !step.parts.empty(),
                                .reads = !std::ranges::all_of(step.sources, is_local),
                                .reduces = step.layout.reduces,
                                .has_parts = step.layout.parts > 1};
    const bool may_win = role.writes && role.reads && step.readers.size() <= most_readers;
    const bool by_kernel = single_copy_.value_or(may_win) && !role.reduces && slicing_->slices() == 1 &&
                           step.layout.longest >= smallest_kernel_copy;
    if (by_kernel) memory_.probe();
    if (by_kernel && single_copy_.has_value()) return CopyMethod::kernel;
    return trials_.begin(bytes * (ring_.peers().size() + 1), role, CopyTrials::all_methods - (by_kernel ? 0 : 1));
}

bool SegmentExecutor::advance() {
    if (!trials_.timing()) return take_turn();
    const auto start = Stopwatch::now();
    const bool moved = take_turn();
    if (moved) trials_.add(Stopwatch::now() - start);
    return moved;
}

bool SegmentExecutor::take_turn() {
    missing_.clear();
    awaits_readers_ = false;
    bool moved = false;
    try {
        const auto writing = std::ranges::find_if(passes_, [](const Pass& pass) { return pass.written < pass.slots; });
        if (writing != passes_.end()) awaits_readers_ = !(moved = write(*writing));
        if (moved) ring_.wake_sleepers();
        const auto reading = std::ranges::find_if(passes_, [](const Pass& pass) { return pass.read < pass.phases; });
        if (reading != passes_.end()) moved |= read(*reading);
    } catch (const Error& error) {
        if (peer_in_use_ < 0) throw;
        throw LinkFailure{peer_in_use_, error};
    }
    while (!passes_.empty() && passes_.front().read == passes_.front().phases) {
        const Pass& pass = passes_.front();
        if (pass.placement != Placement::frame && !ring_.passed_by_all(pass.first + pass.phases)) {
            awaits_readers_ = true;
            break;
        }
        passes_.erase(passes_.begin());
        ++finished_;
        moved = true;
    }
    return moved;
}

void SegmentExecutor::blockers(std::vector<Blocker>& blockers) const {
    for (const int rank : missing_)
        blockers.push_back({rank, &ring_.peer(rank), {.arrival = rank == missing_.front()}});
    if (awaits_readers_) blockers.push_back({ring_.laggard().rank, &ring_.laggard(), {.departure = true}});
}

void SegmentExecutor::abandon() noexcept {
    if (std::ranges::any_of(passes_, [](const Pass& pass) { return pass.placement != Placement::frame; }))
        ring_.revoke();
    passes_.clear();
    readings_.clear();
    regions_.clear();
    missing_.clear();
    awaits_readers_ = false;
}

// Writing

// Only with the step's readers, since a rank that reads nothing from this one may have left the call already.
bool SegmentExecutor::share(Region& region, const SegmentStep& step) {
    return std::ranges::all_of(step.parts, [&](const SegmentStep::Part& part) {
        const bool for_one = part.reader != SegmentStep::Part::for_readers;
        return memory_.share(region, for_one ? std::span(&part.reader, 1) : std::span(step.readers));
    });
}

bool SegmentExecutor::write(Pass& pass) {
    peer_in_use_ = -1;
    const bool written = pass.written < pass.lead()           ? write_lengths(pass)
                         : pass.placement != Placement::frame ? write_addresses(pass)
                                                              : write_chunk(pass, pass.written - pass.lead());
    if (written) ring_.publish(pass.first + pass.written++, binding_->digest);
    return written;
}

bool SegmentExecutor::write_lengths(const Pass& pass) {
    const std::optional<MutableBytes> room =
        ring_.reserve_frame(pass.first, pass.step->parts.size() * sizeof(UnevenPart));
    if (!room) return false;
    size_t offset = 0;
    for (const SegmentStep::Part& part : pass.step->parts) {
        const UnevenPart entry{part.block.bytes, static_cast<uint32_t>(offset), static_cast<uint32_t>(pass.own_chunks)};
        copy_bytes(room->subspan(static_cast<size_t>(part.index) * sizeof entry), bytes_of(entry));
        offset += entry.width();
    }
    return true;
}

bool SegmentExecutor::write_addresses(const Pass& pass) {
    const SegmentStep& step = *pass.step;
    const Region* const region = pass.placement == Placement::region ? region_of(step.parts.front().block) : nullptr;
    const auto address_of = [&](const Block& block) -> uint64_t {
        if (block.bytes == 0) return 0;
        return region != nullptr ? region->offset_of({start_of(block), block.bytes})
                                 : reinterpret_cast<uintptr_t>(start_of(block));
    };
    const size_t listed = step.layout.parts > 1 ? static_cast<size_t>(step.layout.parts) : 0;
    const std::optional<MutableBytes> room = ring_.reserve_frame(pass.first + pass.written, listed * sizeof(uint64_t),
                                                                 {.placement = pass.placement,
                                                                  .region = region != nullptr ? region->id() : 0,
                                                                  .address = address_of(step.parts.front().block)});
    if (!room) return false;
    for (const SegmentStep::Part& part : step.parts) {
        const uint64_t address = address_of(part.block);
        if (listed > 0) copy_bytes(room->subspan(static_cast<size_t>(part.index) * sizeof address), bytes_of(address));
        count_written(ring_, step, part, slicing_->bytes_in(part.block, pass.slice), false);
    }
    return true;
}

bool SegmentExecutor::write_chunk(const Pass& pass, size_t chunk) {
    const SegmentStep& step = *pass.step;
    const bool uneven = step.layout.uneven;
    const auto width_of = [&](const SegmentStep::Part& part) {
        return uneven ? UnevenPart{part.block.bytes, 0, static_cast<uint32_t>(pass.own_chunks)}.width()
                      : pass.chunking.width();
    };
    size_t bytes = uneven ? 0 : pass.chunking.bytes(chunk);
    for (size_t i = 0; uneven && i < step.parts.size(); ++i) bytes += width_of(step.parts[i]);
    const segment::Phase phase = pass.first + pass.written;
    const std::optional<MutableBytes> room =
        pass.chunking.is_inline() ? ring_.reserve_inline(phase) : ring_.reserve_frame(phase, bytes);
    if (!room) return false;

    size_t offset = 0;
    for (const SegmentStep::Part& part : step.parts) {
        if (!uneven) offset = static_cast<size_t>(part.index) * pass.chunking.stride(chunk);
        const size_t width = width_of(part);
        const size_t total = slicing_->bytes_in(part.block, pass.slice);
        const size_t start = std::min(total, chunk * width);
        const size_t end = std::min(total, start + width);
        for (size_t done = start; done < end;) {
            const Bytes run = run_of(part.block, pass.slice, done, end);
            const MutableBytes into = room->subspan(offset + done - start);
            method_ == CopyMethod::prefetching ? copy_prefetching(into, run) : ring_.fill(into, run);
            done += run.size();
            if (done < total) warm_next(run);
        }
        count_written(ring_, step, part, end - start, true);
        offset += width;
    }
    return true;
}

// Reading

// A phase is read only after this rank's own slot of it is written, since a reduction may overwrite what goes there.
bool SegmentExecutor::read(Pass& pass) {
    if (pass.written < std::min(pass.read + 1, pass.slots)) return false;
    const SegmentStep& step = *pass.step;
    if (readings_.empty()) {
        for (const SegmentStep::Source& source : step.sources)
            readings_.push_back({.bytes = slicing_->bytes_in(source.into, pass.slice), .width = pass.chunking.width()});
    }
    const bool has_data = pass.read >= pass.lead();
    bool moved = false;
    for (size_t i = 0; i < readings_.size() && missing_.size() < most_named; ++i) {
        const SegmentStep::Source& source = step.sources[i];
        Reading& reading = readings_[i];
        if (reading.phases > pass.read) continue;
        if (!open(pass, source, reading)) {
            missing_.push_back(source.peer);
            continue;
        }
        if (has_data && !step.layout.reduces) copy(pass, source, reading);
        ++reading.phases;
        moved = true;
    }
    if (!missing_.empty()) return moved;
    if (has_data && step.layout.reduces && !readings_.empty()) reduce(pass);

    pass.read = readings_.empty() && pass.written == pass.slots ? pass.phases : pass.read + 1;
    ring_.pass(pass.first + pass.read);
    ring_.wake_sleepers();
    if (pass.read == pass.phases) {
        readings_.clear();
        regions_.clear();
        memory_.take_notices();
    }
    return true;
}

// Says whether the source's data for the phase is at hand. Its first slots are awaited even if they are empty.
bool SegmentExecutor::open(Pass& pass, const SegmentStep::Source& source, Reading& reading) {
    if (is_local(source)) {
        if (pass.read < pass.lead())
            reading.width = UnevenPart{reading.bytes, 0, static_cast<uint32_t>(pass.own_chunks)}.width();
        return true;
    }
    if (pass.read > pass.lead() && (reading.placement != Placement::frame || reading.done == reading.bytes))
        return true;
    const segment::Ring::Peer& peer = ring_.peer(peer_in_use_ = source.peer);
    const segment::Slot* const slot = peer.slot(pass.first + pass.read);
    if (slot == nullptr) return false;
    const uint64_t digest = slot->digest;
    const auto body = load<segment::Body>(slot->payload);
    peer.verify();
    if (digest != binding_->digest) throw HeaderMismatch{source.peer, {binding_->digest, 0}, {digest, 0}};

    const bool has_placement = pass.read == pass.lead() && !pass.chunking.is_inline();
    if (source.peer == ring_.first_rank() && has_placement && body.placement != Placement::region)
        trials_.follow(body.placement == Placement::process);

    if (pass.read < pass.lead()) {
        open_lengths(pass, source, body, reading);
    } else if (!pass.chunking.is_inline() && body.placement != Placement::frame) {
        open_in_place(pass, source, body, reading);
    } else if (const size_t bytes = std::min(reading.width, reading.bytes - reading.done); bytes > 0) {
        const size_t offset =
            pass.lead() > 0 ? reading.offset : static_cast<size_t>(source.part) * pass.chunking.stride(pass.read);
        const Bytes all = pass.chunking.is_inline() ? Bytes(slot->payload) : ring_.frame(body, offset + bytes);
        reading.data = all.subspan(offset).data();
    }
    return true;
}

// The pass lasts as long as the writer with the most chunks needs.
void SegmentExecutor::open_lengths(Pass& pass, const SegmentStep::Source& source, const segment::Body& body,
                                   Reading& reading) {
    const size_t at = static_cast<size_t>(source.part) * sizeof(UnevenPart);
    const auto entry = load<UnevenPart>(ring_.frame(body, at + sizeof(UnevenPart)).subspan(at));
    ring_.peer(source.peer).verify();
    if (entry.bytes != reading.bytes || entry.chunks == 0)
        throw HeaderMismatch{source.peer, {binding_->digest, reading.bytes}, {binding_->digest, entry.bytes}};
    reading.width = entry.width();
    reading.offset = entry.offset;
    const size_t more = std::max<size_t>(pass.phases, 1 + entry.chunks) - pass.phases;
    ring_.take_phases(more);
    pass.phases += more;
}

void SegmentExecutor::open_in_place(const Pass& pass, const SegmentStep::Source& source, const segment::Body& body,
                                    Reading& reading) {
    const size_t at = static_cast<size_t>(source.part) * sizeof(uint64_t);
    reading.placement = body.placement;
    reading.address = pass.step->layout.parts > 1 ? load<uint64_t>(ring_.frame(body, at + sizeof(uint64_t)).subspan(at))
                                                  : body.address;
    ring_.peer(source.peer).verify();
    if (body.placement != Placement::region) return;
    const Bytes region = regions_.emplace_back(memory_.region(body.region))->bytes();
    if (reading.address > region.size() || source.into.bytes > region.size() - reading.address)
        throw Error(COMM_ERR_SYSTEM, "it named bytes outside the memory that it shared");
    reading.data = region.subspan(reading.address).data();
}

// A writer's block has the same rows as its reader's.
size_t SegmentExecutor::offset_in_block(const Pass& pass, const SegmentStep::Source& source,
                                        const Reading& reading) const {
    return slicing_->locate({.bytes = source.into.bytes}, pass.slice, reading.done, reading.bytes).offset;
}

const std::byte* SegmentExecutor::next_bytes(const Pass& pass, const SegmentStep::Source& source,
                                             const Reading& reading) const {
    if (is_local(source)) return run_of(source.from, pass.slice, reading.done, reading.bytes).data();
    if (reading.placement == Placement::region) return reading.data + offset_in_block(pass, source, reading);
    return reading.data + (reading.done - (pass.read - pass.lead()) * reading.width);
}

void SegmentExecutor::copy(const Pass& pass, const SegmentStep::Source& source, Reading& reading) {
    const size_t start = reading.done;
    size_t end = std::min(reading.bytes, (pass.read - pass.lead() + 1) * reading.width);
    if (start >= end || (is_local(source) && start_of(source.from) == start_of(source.into))) return;
    if (reading.placement == Placement::process) end = std::clamp(start + largest_kernel_copy, end, reading.bytes);

    const Region* const region = region_of(source.into);
    const bool cold =
        source.into.buffer == Buffer::output && outgrows_cache(binding_->output_bytes * ring_.cache_sharers());
    while (reading.done < end) {
        const MutableBytes into = run_of(source.into, pass.slice, reading.done, end);
        if (reading.placement == Placement::process) {
            segment::PeerMemory::copy(into, ring_.peer(peer_in_use_ = source.peer),
                                      reading.address + offset_in_block(pass, source, reading));
        } else {
            const Bytes from(next_bytes(pass, source, reading), into.size());
            if (end < reading.bytes) warm_next(into);
            if (method_ == CopyMethod::prefetching) {
                copy_prefetching(into, from);
            } else if (cold) {
                stream_bytes(into, from);
            } else if (region != nullptr && !region->transient()) {
                pool_writer_.write(into, from);  // peers may have just read these very lines
            } else {
                copy_bytes(into, from);
            }
        }
        reading.done += into.size();
    }
    if (is_local(source)) return;
    const segment::Ring::Peer& peer = ring_.peer(source.peer);
    peer.verify();
    peer.counters().received.add(end - start);
    if (reading.placement == Placement::frame) peer.counters().copied.add(end - start);
}

// Straight out of the peers' frames and regions. All operands have one length, and so one width.
void SegmentExecutor::reduce(const Pass& pass) {
    const SegmentStep& step = *pass.step;
    const Reading& first = readings_.front();
    const size_t start = first.done;
    const size_t end = std::min(first.bytes, start + first.width);
    if (start == end) return;  // its writers may be gone by now, which must not look like a failure
    const Region* const region = region_of(step.sum);
    operands_.resize(readings_.size());
    while (first.done < end) {
        for (size_t i = 0; i < readings_.size(); ++i) operands_[i] = next_bytes(pass, step.sources[i], readings_[i]);
        const size_t bytes =
            binding_->processor->reduce(run_of(step.sum, pass.slice, first.done, end), operands_, binding_->reduction,
                                        step.division, region != nullptr && !region->transient());
        for (Reading& reading : readings_) reading.done += bytes;
    }
    for (const SegmentStep::Source& source : step.sources) {
        if (is_local(source)) continue;
        ring_.peer(source.peer).verify();
        ring_.peer(source.peer).counters().received.add(end - start);
    }
}

// Buffers

std::byte* SegmentExecutor::start_of(const Block& block) const { return binding_->base(block.buffer) + block.offset; }

MutableBytes SegmentExecutor::run_of(const Block& block, size_t slice, size_t done, size_t end) const {
    const Extent run = slicing_->locate(block, slice, done, end);
    return {binding_->base(block.buffer) + run.offset, run.bytes};
}

Region* SegmentExecutor::region_of(const Block& block) const {
    if (block.buffer == Buffer::scratch) return nullptr;
    return block.buffer == Buffer::input ? binding_->input_region : binding_->output_region;
}

}  // namespace comm
