#include "lib/collective/executor.hpp"

#include <algorithm>

namespace comm {

void Executor::start(ExecutionPlan& plan, const Binding& binding, Progress progress) {
    schedule_ = &plan.schedule;
    slicing_ = plan.slicing();
    binding_ = binding;
    if (binding.scratch == nullptr && slicing_.scratch_bytes() > scratch_.bytes().size()) {
        scratch_ = Mapping(std::bit_ceil(slicing_.scratch_bytes()));
    }
    // A schedule writes the input only when the call is in place.
    bases_ = {const_cast<std::byte*>(binding.input), binding.output,
              binding.scratch != nullptr ? binding.scratch : scratch_.bytes().data()};
    shift_ = reinterpret_cast<intptr_t>(binding.output) - reinterpret_cast<intptr_t>(binding.input);
    claimed_.resize(2 * static_cast<size_t>(schedule_->size()));
    unsettled_.clear();
    steps_.clear();
    const std::vector<bool>& overlaps = plan.overlaps(shift_);
    for (size_t i = progress.steps; i < overlaps.size(); ++i) {
        steps_.push_back({.step = &schedule_->steps()[i], .overlaps = overlaps[i]});
    }
    first_ = last_ = tick_ = 0;
    begin_tick();
    if (progress.sent == 0) return;
    steps_.front().headers = static_cast<uint32_t>(std::min(progress.sent, sizeof(StepHeader)));
    steps_.front().done = progress.sent - steps_.front().headers;
}

void Executor::begin_tick() {
    const auto round_of = [this](size_t active) { return static_cast<size_t>(steps_[active].step->round); };
    while (first_ < last_ && round_of(first_) + slicing_.slices() <= tick_) ++first_;
    if (done()) return;
    if (first_ == last_) tick_ = round_of(first_);
    while (last_ < steps_.size() && round_of(last_) <= tick_) ++last_;
    for (size_t i = first_; i < last_; ++i) {
        ActiveStep& active = steps_[i];
        active.slice = tick_ - round_of(i);
        active.bytes = slicing_.bytes_in(active.step->block, active.slice);
        active.done = 0;
        active.finished = false;
    }
    unfinished_ = last_ - first_;
}

bool Executor::advance() {
    bool moved = false;
    try {
        ++pass_;
        for (size_t i = first_; i < last_; ++i) {
            if (!steps_[i].finished) moved |= take_turn(steps_[i]);
        }
        if (!unsettled_.empty()) moved |= settle_sends();
    } catch (const Error& error) {
        throw LinkFailure{peer_in_use_, error};
    }
    if (unfinished_ > 0 || !unsettled_.empty() || done()) return moved;
    ++tick_;
    begin_tick();
    return true;
}

bool Executor::take_turn(ActiveStep& active) {
    active.blocker = nobody;
    bool moved = false;
    if (active.bytes == 0 && active.slice > 0) {
        active.finished = true;
    } else if (claim(active, false)) {
        switch (active.step->kind) {
        case Step::Kind::send: moved = send(active); break;
        case Step::Kind::receive: moved = receive(active); break;
        case Step::Kind::reduce: moved = reduce(active); break;
        case Step::Kind::copy: moved = copy(active); break;
        case Step::Kind::signal:
        case Step::Kind::wait: moved = exchange_signal(active); break;
        }
    }
    if (active.finished) {
        --unfinished_;
        return true;
    }
    claim(active, true);
    return moved;
}

// Says whether no earlier step still needs this one's links, and with `keep`, bars later steps from them.
bool Executor::claim(const ActiveStep& active, bool keep) {
    const Step& step = *active.step;
    bool free = true;
    const auto visit = [&](int peer) {
        uint64_t& claimed = claimed_[2 * static_cast<size_t>(peer) + (step.outbound() ? 1 : 0)];
        free &= claimed != pass_;
        if (keep) claimed = pass_;
    };
    if (step.operand_count == 0) visit(step.peer);
    for (const Operand& operand : schedule_->operands(step)) {
        if (operand.peer != Operand::local) visit(operand.peer);
    }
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
    if (block.buffer == Buffer::scratch) return nullptr;
    return block.buffer == Buffer::input ? binding_.input_region : binding_.output_region;
}

bool Executor::send(ActiveStep& active) {
    const Step& step = *active.step;
    Link* const link = use(active, step.peer);
    if (link == nullptr) return false;
    const StepHeader header = header_of(active);
    const Bytes head = bytes_of(header).subspan(active.headers);
    Region* const region = active.overlaps ? nullptr : region_of(step.block);
    const size_t accepted = link->send_from(region, head, rest_of(step.block, active));
    if (accepted == 0) return false;

    const size_t of_head = std::min(accepted, head.size());
    active.headers += static_cast<uint32_t>(of_head);
    active.done += accepted - of_head;
    active.finished = active.headers == sizeof header && active.done == active.bytes;
    link->counters().sent.add(accepted - of_head);
    if (region != nullptr && std::ranges::find(unsettled_, step.peer) == unsettled_.end()) {
        unsettled_.push_back(step.peer);
    }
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
    const std::span<const Operand> operands = schedule_->operands(*active.step);
    const uint32_t headers_before = active.headers;
    for (; active.headers < operands.size(); ++active.headers) {
        const int peer = operands[active.headers].peer;
        if (peer == Operand::local) continue;
        Link* const link = use(active, peer);
        if (link == nullptr) {
            for (const Operand& later : operands) {  // so that all are made side by side
                if (later.peer != Operand::local) link_to_(later.peer);
            }
        }
        if (link == nullptr || !take_header(*link, active)) return active.headers > headers_before;
    }
    const bool took_header = active.headers > headers_before;

    const MutableBytes out = rest_of(active.step->block, active);
    active.finished = active.bytes == 0;
    if (active.finished) return took_header;
    size_t bytes = gather_operands(active, std::min(out.size(), binding_.processor->longest_turn()));
    if (active.overlaps) bytes = std::min(bytes, sent_by_round(active) - active.done);
    bytes &= ~(binding_.reduction.element - 1);
    if (bytes == 0) return took_header;

    const bool shared = region_of(active.step->block) != nullptr;
    bytes = binding_.processor->reduce(out.first(bytes), sources_, binding_.reduction, active.step->divisor, shared);
    for (const Operand& operand : operands) {
        if (operand.peer == Operand::local) continue;
        Link& link = *use(active, operand.peer);
        link.stream().consume(bytes);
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
    for (const Operand& operand : schedule_->operands(*active.step)) {
        const Bytes source = operand.peer == Operand::local
                                 ? rest_of(operand.block, active)
                                 : use(active, operand.peer)->stream().peek(binding_.reduction.element, wanted);
        if (source.empty() && first_missing == nobody) first_missing = operand.peer;
        bytes = std::min(bytes, source.size());
        sources_.push_back(source.data());
    }
    active.blocker = first_missing;
    return bytes;
}

size_t Executor::sent_by_round(const ActiveStep& reduce) const {
    size_t sent = reduce.bytes;
    for (size_t i = first_; i < last_; ++i) {
        const ActiveStep& send = steps_[i];
        if (send.overlaps && !send.finished && send.step->kind == Step::Kind::send && send.slice == reduce.slice &&
            coincide(send.step->block, reduce.step->block, shift_)) {
            sent = std::min(sent, send.done);
        }
    }
    return sent;
}

bool Executor::copy(ActiveStep& active) {
    const Block& from = schedule_->operands(*active.step).front().block;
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

bool Executor::settle_sends() {
    return 0 < std::erase_if(unsettled_, [this](int peer) { return link_to_(peer_in_use_ = peer)->settled(); });
}

void Executor::blockers(std::vector<Blocker>& blockers) const {
    for (size_t i = first_; i < last_; ++i) {
        const ActiveStep& active = steps_[i];
        if (active.finished || active.blocker == nobody) continue;
        const bool sending = active.step->outbound();
        blockers.push_back({active.blocker, link_to_(active.blocker), {.arrival = !sending, .departure = sending}});
    }
    for (const int peer : unsettled_) blockers.push_back({peer, link_to_(peer), {.departure = true}});
}

}  // namespace comm
