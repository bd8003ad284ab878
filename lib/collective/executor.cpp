#include "lib/collective/executor.hpp"

#include <algorithm>

namespace comm {

void Executor::start(ExecutionPlan& plan, const Binding& binding, Progress progress) {
    plan_ = &plan;
    slicing_ = plan.slicing();
    binding_ = binding;
    if (binding.scratch == nullptr && slicing_.scratch_bytes() > scratch_.bytes().size()) {
        scratch_ = Mapping(std::bit_ceil(slicing_.scratch_bytes()));
    }
    if (binding.scratch == nullptr) binding_.scratch = scratch_.bytes().data();
    if (segment_) segment_->start(binding_, slicing_);
    shift_ = reinterpret_cast<intptr_t>(binding.output) - reinterpret_cast<intptr_t>(binding.input);
    claimed_.resize(2 * static_cast<size_t>(plan_->schedule.size()));
    if (binding.scratch == nullptr && slicing_.scratch_bytes() >= ZeroCopy::smallest_direct && plan.grants() &&
        (binding.input_region != nullptr || binding.output_region != nullptr)) {
        scratch_region_ = Region::for_one_call(scratch_.bytes().first(slicing_.scratch_bytes()));
    }
    overlaps_ = &plan.overlaps(shift_);
    if (plan_->grants()) expected_.resize(static_cast<size_t>(plan_->schedule.size()));
    active_.clear();
    tick_ = announced_ = 0;
    awaits_tickets_ = false;
    first_ = last_ = progress.steps;
    add_ticks();
    if (progress.sent == 0) return;
    if (ActiveStep& active = active_.front(); active.step->kind == Step::Kind::segment) {
        active.pass = segment_->add(plan_->schedule.segment_step(*active.step), 0, active.tick, progress.sent);
        return;
    }
    active_.front().headers = static_cast<uint32_t>(std::min(progress.sent, sizeof(StepHeader)));
    active_.front().done = progress.sent - active_.front().headers;
}

void Executor::add_ticks() {
    const std::span<const Step> steps = plan_->schedule.steps();
    const auto first_tick_of = [&](size_t step) { return static_cast<size_t>(steps[step].round) * slicing_.lag(); };
    for (;; ++tick_) {
        while (first_ < last_ && first_tick_of(first_) + slicing_.slices() <= tick_) ++first_;
        if (first_ == steps.size()) return;
        if (first_ == last_) tick_ = std::max(tick_, first_tick_of(first_));
        if (!active_.empty() && tick_ >= active_.front().tick + slicing_.lag() * (plan_->grants() ? 2 : 1)) return;
        while (last_ < steps.size() && first_tick_of(last_) <= tick_) ++last_;
        for (size_t i = first_; i < last_; ++i) add_step(i);
    }
}

void Executor::add_step(size_t index) {
    const Step& step = plan_->schedule.steps()[index];
    const size_t slice = tick_ - static_cast<size_t>(step.round) * slicing_.lag();
    const size_t bytes = slicing_.bytes_in(step.block, slice);
    if (slice > 0 && bytes == 0) return;
    // Only the first slice has headers.
    const uint32_t all_headers = step.kind == Step::Kind::reduce ? step.operand_count : sizeof(StepHeader);
    active_.push_back({.step = &step,
                       .tick = tick_,
                       .slice = slice,
                       .bytes = bytes,
                       .headers = slice == 0 ? 0 : all_headers,
                       .overlaps = (*overlaps_)[index],
                       .early = plan_->grants() && plan_->grants_early(index)});
}

bool Executor::advance() {
    try {
        bool moved = false;
        if (plan_->grants()) announce();
        ++pass_;
        for (size_t i = 0; i < active_.size() && is_open(active_[i]); ++i) {
            ActiveStep& active = active_[i];
            const bool held_back = plan_->grants() && i >= announced_ && !active.step->outbound();
            if (!active.finished && !held_back && active.step->kind != Step::Kind::segment) moved |= take_turn(active);
        }
        peer_in_use_ = nobody;
        if (segment_) moved |= advance_segment();
        return retire_ticks() || moved;
    } catch (const Error& error) {
        if (peer_in_use_ == nobody) throw;
        throw LinkFailure{peer_in_use_, error};
    }
}

// Tells the links what they will receive, in order, as far as they have been made and the memory is free.
void Executor::announce() {
    bool in_order = true;
    for (size_t i = announced_; i < active_.size(); ++i) {
        ActiveStep& active = active_[i];
        if (!is_open(active) && !(in_order && active.early)) return;
        active.blocker = nobody;
        if (!active.step->outbound()) {
            plan_->schedule.for_each_peer(*active.step, [&](int peer) {
                if (link_to_(peer) == nullptr) active.blocker = peer;
            });
        }
        in_order &= active.blocker == nobody;
        if (!in_order) continue;
        ++announced_;
        if (active.step->kind != Step::Kind::receive && active.step->kind != Step::Kind::reduce) continue;
        plan_->schedule.for_each_peer(*active.step,
                                      [&](int peer) { expect(active, peer, *link_to_(peer_in_use_ = peer)); });
    }
}

// A signal in the stream would not be counted here, but only barriers have signals, and they have no data.
void Executor::expect(const ActiveStep& active, int peer, Link& link) {
    ZeroCopy* const zero_copy = link.zero_copy();
    if (zero_copy == nullptr) return;
    const Block& block = active.step->block;
    Region* const region = active.step->kind == Step::Kind::receive ? region_of(block) : nullptr;
    uint64_t& offset = expected_[static_cast<size_t>(peer)];
    offset = std::max(offset, zero_copy->consumed()) + (active.slice == 0 ? sizeof(StepHeader) : 0);
    for (ActiveStep rest = active; rest.done < rest.bytes;) {
        const MutableBytes run = rest_of(block, rest);
        if (run.size() >= ZeroCopy::smallest_direct) {
            zero_copy->expect({offset, run.size(), region != nullptr ? run.data() : nullptr, region});
        }
        offset += run.size();
        rest.done += run.size();
    }
}

bool Executor::retire_ticks() {
    auto retired = active_.begin();
    awaits_tickets_ = false;
    while (retired != active_.end()) {
        const auto end =
            std::find_if(retired, active_.end(), [&](const auto& one) { return one.tick != retired->tick; });
        if (!std::all_of(retired, end, std::mem_fn(&ActiveStep::finished))) break;
        for (ActiveStep& active : std::ranges::subrange(retired, end)) {
            if (active.ticket != 0 && use(active, active.step->peer)->completed(active.ticket)) active.ticket = 0;
        }
        awaits_tickets_ = std::any_of(retired, end, [](const ActiveStep& active) { return active.ticket != 0; });
        if (awaits_tickets_) break;
        retired = end;
    }
    if (retired == active_.begin()) return false;
    announced_ -= std::min(announced_, static_cast<size_t>(retired - active_.begin()));
    active_.erase(active_.begin(), retired);
    add_ticks();
    if (!done()) return true;
    scratch_region_.reset();
    joiner_.release();
    return true;
}

bool Executor::take_turn(ActiveStep& active) {
    active.blocker = nobody;
    bool moved = false;
    if (claim(active, false)) {
        switch (active.step->kind) {
        case Step::Kind::send: moved = send(active); break;
        case Step::Kind::receive: moved = receive(active); break;
        case Step::Kind::reduce: moved = reduce(active); break;
        case Step::Kind::copy: moved = copy(active); break;
        case Step::Kind::signal:
        case Step::Kind::wait: moved = exchange_signal(active); break;
        case Step::Kind::segment: break;
        }
    }
    if (active.finished) return true;
    claim(active, true);
    return moved;
}

// Says whether no earlier step still needs this one's links, and with `keep`, bars later steps from them.
bool Executor::claim(const ActiveStep& active, bool keep) {
    const Step& step = *active.step;
    bool free = true;
    plan_->schedule.for_each_peer(step, [&](int peer) {
        uint64_t& claimed = claimed_[2 * static_cast<size_t>(peer) + (step.outbound() ? 1 : 0)];
        free &= claimed != pass_;
        if (keep) claimed = pass_;
    });
    return free;
}

Link* Executor::use(ActiveStep& active, int peer) {
    active.blocker = peer_in_use_ = peer;
    return link_to_(peer);
}

bool Executor::take_header(Link& link, const ActiveStep& active) {
    const Bytes arrived = link.stream().peek(sizeof(StepHeader), sizeof(StepHeader));
    if (arrived.empty()) return false;
    const auto theirs = load<StepHeader>(arrived);
    if (theirs != header_of(active)) throw HeaderMismatch{peer_in_use_, header_of(active), theirs};
    link.stream().consume(sizeof(StepHeader));
    return true;
}

Region* Executor::region_of(const Block& block) const {
    if (block.buffer == Buffer::scratch) return scratch_region_.get();
    return block.buffer == Buffer::input ? binding_.input_region : binding_.output_region;
}

bool Executor::send(ActiveStep& active) {
    const Step& step = *active.step;
    Link* const link = use(active, step.peer);
    if (link == nullptr) return false;
    const StepHeader header = header_of(active);
    const Bytes head = bytes_of(header).subspan(active.headers);
    const Bytes body = rest_of(step.block, active);
    const size_t accepted =
        active.overlaps ? link->stream().send(head, body) : link->send_in_place(region_of(step.block), head, body);
    if (accepted == 0) return false;

    const size_t of_head = std::min(accepted, head.size());
    active.headers += static_cast<uint32_t>(of_head);
    active.done += accepted - of_head;
    active.finished = active.headers == sizeof header && active.done == active.bytes;
    link->counters().sent.add(accepted - of_head);
    if (active.finished && !active.overlaps) active.ticket = link->ticket();
    return true;
}

bool Executor::receive(ActiveStep& active) {
    const Step& step = *active.step;
    Link* const link = use(active, step.peer);
    if (link == nullptr) return false;
    const bool first = active.headers == 0;
    if (first && !take_header(*link, active)) return false;
    active.headers = 1;

    const size_t bytes = active.bytes == 0 ? 0 : link->receive_into(region_of(step.block), rest_of(step.block, active));
    active.done += bytes;
    active.finished = active.done == active.bytes;
    link->counters().received.add(bytes);
    return first || bytes > 0;
}

// Reduces straight out of the links' frames, as far as every operand has arrived.
bool Executor::reduce(ActiveStep& active) {
    const std::span<const Operand> operands = plan_->schedule.operands(*active.step);
    const uint32_t headers_before = active.headers;
    for (; active.headers < operands.size(); ++active.headers) {
        const int peer = operands[active.headers].peer;
        if (peer == Operand::local) continue;
        Link* const link = use(active, peer);
        if (link == nullptr)
            plan_->schedule.for_each_peer(*active.step, link_to_);  // so that all are made side by side
        if (link == nullptr || !take_header(*link, active)) return active.headers > headers_before;
    }
    const bool took_header = active.headers > headers_before;

    const MutableBytes out = rest_of(active.step->block, active);
    active.finished = active.bytes == 0;
    if (active.finished) return took_header;
    const size_t element = binding_.reduction.element;
    size_t bytes = gather_operands(active, std::min(out.size(), std::max(binding_.processor->longest_turn(), element)));
    if (active.overlaps) bytes = std::min(bytes, sent_by_round(active) - active.done);
    bytes -= bytes % element;
    if (bytes == 0) return joiner_.moved() || took_header;

    const Region* const region = region_of(active.step->block);
    const bool shared = region != nullptr && !region->transient();
    bytes = binding_.processor->reduce(out.first(bytes), sources_, binding_.reduction, active.step->division, shared);
    for (const Operand& operand : operands) {
        if (operand.peer == Operand::local) continue;
        Link& link = *use(active, operand.peer);
        joiner_.consume(operand.peer, link.stream(), bytes);
        link.counters().received.add(bytes);
    }
    active.done += bytes;
    active.finished = active.done == active.bytes;
    return true;
}

// Fills `sources_`, and returns how many bytes all of them have. It looks at every link, even after an empty one and
// for a reduce that must trail its own sends, since a peer may not send its body before this rank has asked for it.
size_t Executor::gather_operands(ActiveStep& active, size_t wanted) {
    size_t bytes = wanted;
    int first_missing = nobody;
    sources_.clear();
    for (const Operand& operand : plan_->schedule.operands(*active.step)) {
        const Bytes source =
            operand.peer == Operand::local
                ? rest_of(operand.block, active)
                : joiner_.peek(operand.peer, use(active, operand.peer)->stream(), binding_.reduction.element, wanted);
        if (source.empty() && first_missing == nobody) first_missing = operand.peer;
        bytes = std::min(bytes, source.size());
        sources_.push_back(source.data());
    }
    active.blocker = first_missing;
    return bytes;
}

size_t Executor::sent_by_round(const ActiveStep& reduce) const {
    size_t sent = reduce.bytes;
    for (const ActiveStep& send : active_) {
        if (send.overlaps && !send.finished && send.step->kind == Step::Kind::send && send.tick == reduce.tick &&
            send.slice == reduce.slice && coincide(send.step->block, reduce.step->block, shift_)) {
            sent = std::min(sent, send.done);
        }
    }
    return sent;
}

bool Executor::copy(ActiveStep& active) {
    const Block& from = plan_->schedule.operands(*active.step).front().block;
    if (coincide(from, active.step->block, shift_)) active.done = active.bytes;
    const Bytes source = rest_of(from, active);
    const size_t bytes = std::min(source.size(), binding_.processor->longest_turn());
    binding_.processor->copy(rest_of(active.step->block, active), source.first(bytes), from.bytes);
    active.done += bytes;
    active.finished = active.done == active.bytes;
    return true;
}

bool Executor::exchange_signal(ActiveStep& active) {
    Link* const link = use(active, active.step->peer);
    if (link == nullptr) return false;
    if (active.step->kind == Step::Kind::signal) return active.finished = link->signal().notify(header_of(active));
    const Arrival arrival = link->signal().test(header_of(active));
    if (arrival == Arrival::different) throw HeaderMismatch{active.step->peer, header_of(active), {}};
    return active.finished = arrival == Arrival::matching;
}

// Every rank of the host gives it the same passes in the same order: by tick, and then by step.
bool Executor::advance_segment() {
    const auto for_each_pass = [this](auto visit) {
        for (size_t i = 0; i < active_.size() && is_open(active_[i]); ++i) {
            if (active_[i].step->kind == Step::Kind::segment && !active_[i].finished) visit(active_[i]);
        }
    };
    for_each_pass([this](ActiveStep& active) {
        if (!active.pass)
            active.pass = segment_->add(plan_->schedule.segment_step(*active.step), active.slice, active.tick, 0);
    });
    if (!segment_->advance()) return false;
    for_each_pass([this](ActiveStep& active) { active.finished = segment_->finished(*active.pass); });
    return true;
}

void Executor::abandon() noexcept {
    scratch_region_.reset();
    if (segment_) segment_->abandon();
}

void Executor::blockers(std::vector<Blocker>& blockers) const {
    if (segment_) segment_->blockers(blockers);
    for (const ActiveStep& active : active_) {
        const bool awaited = awaits_tickets_ && active.ticket != 0 && active.tick == active_.front().tick;
        if (!is_open(active) || active.blocker == nobody || (active.finished && !awaited)) continue;
        const bool sending = active.step->outbound();
        blockers.push_back({active.blocker, link_to_(active.blocker), {.arrival = !sending, .departure = sending}});
    }
}

}  // namespace comm
