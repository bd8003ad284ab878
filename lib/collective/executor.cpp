#include "lib/collective/executor.hpp"

#include <algorithm>

namespace comm {
namespace {

using Kind = Step::Kind;

// The most that a step without links does in one turn, so that those with links keep their peers busy meanwhile.
constexpr size_t local_turn = 128 * kib;
constexpr size_t gpu_turn = 16 * mib;

constexpr bool outbound(Kind kind) { return kind == Kind::send || kind == Kind::signal; }

}  // namespace

void Executor::start(const Schedule& schedule, size_t slice, const Binding& binding, Progress progress) {
    schedule_ = &schedule;
    binding_ = binding;
    slicing_.reset(schedule, slice, binding.input, binding.output,
                   binding.gpu != nullptr ? binding.gpu->scratch : nullptr);
    claimed_.resize(2 * static_cast<size_t>(schedule.size()));
    borrowers_.clear();
    tasks_.clear();
    for (const Step& step : schedule.steps().subspan(progress.steps)) tasks_.emplace_back().step = &step;
    find_overlaps();
    first_ = last_ = tick_ = 0;
    begin_tick();
    if (progress.sent == 0) return;
    tasks_.front().stamped = static_cast<uint32_t>(std::min(progress.sent, sizeof(StepHeader)));
    tasks_.front().done = progress.sent - tasks_.front().stamped;
}

// Such a reduce must trail the sends, and they cannot lend their block, since each rank would wait for the other.
void Executor::find_overlaps() {
    auto round = tasks_.begin();
    for (auto reduce = round; reduce != tasks_.end(); ++reduce) {
        if (reduce->step->round != round->step->round) round = reduce;
        if (reduce->step->kind != Kind::reduce) continue;
        for (auto send = round; send != tasks_.end() && send->step->round == round->step->round; ++send) {
            if (send->step->kind == Kind::send && slicing_.coincide(send->step->block, reduce->step->block)) {
                send->overlaps = reduce->overlaps = true;
            }
        }
    }
}

void Executor::begin_tick() {
    const auto round_of = [this](size_t task) { return static_cast<size_t>(tasks_[task].step->round); };
    while (first_ < last_ && round_of(first_) + slicing_.slices() <= tick_) ++first_;
    if (done()) return;
    if (first_ == last_) tick_ = round_of(first_);
    while (last_ < tasks_.size() && round_of(last_) <= tick_) ++last_;
    for (size_t i = first_; i < last_; ++i) {
        Task& task = tasks_[i];
        task.slice = tick_ - round_of(i);
        task.bytes = slicing_.bytes_in(task.step->block, task.slice);
        task.done = 0;
        task.finished = false;
    }
    unfinished_ = last_ - first_;
}

bool Executor::advance() {
    bool moved = false;
    try {
        ++pass_;
        for (size_t i = first_; i < last_; ++i) {
            if (!tasks_[i].finished) moved |= take_turn(tasks_[i]);
        }
        if (!borrowers_.empty()) moved |= settle_loans();
    } catch (const Error& error) {
        throw LinkFailure{peer_in_use_, error};
    }
    if (unfinished_ > 0 || !borrowers_.empty() || done()) return moved;
    ++tick_;
    begin_tick();
    return true;
}

bool Executor::take_turn(Task& task) {
    task.blocker = nobody;
    bool moved = false;
    if (task.bytes == 0 && task.slice > 0) {
        task.finished = true;
    } else if (claim(task, false)) {
        switch (task.step->kind) {
        case Kind::send: moved = send(task); break;
        case Kind::receive: moved = receive(task); break;
        case Kind::reduce: moved = reduce(task); break;
        case Kind::copy: moved = copy(task); break;
        case Kind::signal:
        case Kind::wait: moved = exchange_signal(task); break;
        }
    }
    if (task.finished) {
        --unfinished_;
        return true;
    }
    claim(task, true);
    return moved;
}

// Says whether no earlier task still needs this one's links, and with `keep`, bars later tasks from them.
bool Executor::claim(const Task& task, bool keep) {
    const Step& step = *task.step;
    bool free = true;
    const auto visit = [&](int peer) {
        uint64_t& claimed = claimed_[2 * static_cast<size_t>(peer) + (outbound(step.kind) ? 1 : 0)];
        free &= claimed != pass_;
        if (keep) claimed = pass_;
    };
    if (step.operand_count == 0) visit(step.peer);
    for (const Operand& operand : schedule_->operands(step)) {
        if (operand.peer != Operand::local) visit(operand.peer);
    }
    return free;
}

Link* Executor::use(Task& task, int peer) {
    task.blocker = peer_in_use_ = peer;
    return links_.link(peer);
}

bool Executor::take_stamp(Link& link, const Task& task) {
    const Bytes arrived = link.peek(sizeof(StepHeader), sizeof(StepHeader));
    if (arrived.empty()) return false;
    const auto theirs = load<StepHeader>(arrived);
    if (theirs != stamp_of(task)) throw HeaderMismatch{peer_in_use_, stamp_of(task), theirs};
    link.consume(sizeof(StepHeader));
    return true;
}

Region* Executor::region_of(const Block& block) const {
    if (block.buffer == Buffer::scratch) return nullptr;
    return block.buffer == Buffer::input ? binding_.input_region : binding_.output_region;
}

bool Executor::send(Task& task) {
    const Step& step = *task.step;
    Link* const link = use(task, step.peer);
    if (link == nullptr) return false;
    const StepHeader stamp = stamp_of(task);
    const Bytes head = bytes_of(stamp).subspan(task.stamped);
    Region* const region = task.overlaps ? nullptr : region_of(step.block);
    const size_t accepted = link->send(head, rest_of(step.block, task), region);
    if (accepted == 0) return false;

    const size_t of_head = std::min(accepted, head.size());
    task.stamped += static_cast<uint32_t>(of_head);
    task.done += accepted - of_head;
    task.finished = task.stamped == sizeof stamp && task.done == task.bytes;
    link->counters().sent.add(accepted - of_head);
    if (region != nullptr && std::ranges::find(borrowers_, step.peer) == borrowers_.end()) {
        borrowers_.push_back(step.peer);
    }
    return true;
}

bool Executor::receive(Task& task) {
    const Step& step = *task.step;
    Link* const link = use(task, step.peer);
    if (link == nullptr) return false;
    const bool first = task.stamped == 0;
    if (first && !take_stamp(*link, task)) return false;
    task.stamped = 1;

    const size_t bytes = task.bytes == 0 ? 0 : link->receive(rest_of(step.block, task), region_of(step.block));
    task.done += bytes;
    task.finished = task.done == task.bytes;
    link->counters().received.add(bytes);
    return first || bytes > 0;
}

// Reduces straight out of the links' frames, as far as every operand has arrived.
bool Executor::reduce(Task& task) {
    const std::span<const Operand> operands = schedule_->operands(*task.step);
    const uint32_t stamped_before = task.stamped;
    for (; task.stamped < operands.size(); ++task.stamped) {
        const int peer = operands[task.stamped].peer;
        if (peer == Operand::local) continue;
        Link* const link = use(task, peer);
        if (link == nullptr) {
            for (const Operand& later : operands) {  // so that all are made side by side
                if (later.peer != Operand::local) links_.link(later.peer);
            }
        }
        if (link == nullptr || !take_stamp(*link, task)) return task.stamped > stamped_before;
    }
    const bool stamped_now = task.stamped > stamped_before;

    const MutableBytes out = rest_of(task.step->block, task);
    if (binding_.gpu != nullptr && !out.empty()) fetch_operands(task, out.size());
    size_t bytes = std::min(out.size(), longest_turn());
    if (task.overlaps) bytes = std::min(bytes, sent_by_round(task) - task.done) & ~(binding_.element - 1);
    task.blocker = nobody;
    task.finished = task.bytes == 0;
    if (bytes == 0) return stamped_now;

    sources_.clear();
    for (const Operand& operand : operands) {
        const Bytes source = operand.peer == Operand::local ? rest_of(operand.block, task)
                                                            : use(task, operand.peer)->peek(binding_.element, bytes);
        if (source.empty()) return stamped_now;
        bytes = std::min(bytes, source.size() & ~(binding_.element - 1));
        sources_.push_back(source.data());
    }
    bytes = combine(*task.step, out.first(bytes));
    for (const Operand& operand : operands) {
        if (operand.peer == Operand::local) continue;
        Link& link = *use(task, operand.peer);
        link.consume(bytes);
        link.counters().received.add(bytes);
    }
    task.done += bytes;
    task.finished = task.done == task.bytes;
    return true;
}

// Fills a prefix of `out` from `sources_`, and returns its length.
size_t Executor::combine(const Step& step, MutableBytes out) {
    if (const OnGpu* const gpu = binding_.gpu) {
        gpu->mover->reduce(out, sources_, gpu->dtype, gpu->op, step.divisor);
        return out.size();
    }
    const auto run_kernel = [&](MutableBytes into) {
        binding_.kernel(into.data(), sources_, into.size() >> std::countr_zero(binding_.element), step.divisor);
    };
    if (region_of(step.block) == nullptr) {
        warm_next(out);
    } else if (!pool_writer_.leaves_to_caller(out.size())) {  // peers read pool memory where it is
        const MutableBytes tile = tile_.bytes().first(std::min(out.size(), tile_.bytes().size()));
        run_kernel(tile);
        pool_writer_.write(out, tile);
        return tile.size();
    }
    run_kernel(out);
    return out.size();
}

// Bytes for a GPU are offered before they are sent. All offers are answered at once, and even by a reduce that must
// trail its own sends, or each rank would wait for the other.
void Executor::fetch_operands(Task& task, size_t bytes) {
    for (const Operand& operand : schedule_->operands(*task.step)) {
        if (operand.peer != Operand::local) use(task, operand.peer)->peek(binding_.element, bytes);
    }
}

size_t Executor::longest_turn() const { return binding_.gpu != nullptr ? gpu_turn : local_turn; }

size_t Executor::sent_by_round(const Task& reduce) const {
    size_t sent = reduce.bytes;
    for (size_t i = first_; i < last_; ++i) {
        const Task& send = tasks_[i];
        if (send.overlaps && !send.finished && send.step->kind == Kind::send && send.slice == reduce.slice &&
            slicing_.coincide(send.step->block, reduce.step->block)) {
            sent = std::min(sent, send.done);
        }
    }
    return sent;
}

bool Executor::copy(Task& task) {
    const Block& from = schedule_->operands(*task.step).front().block;
    if (slicing_.coincide(from, task.step->block)) task.done = task.bytes;
    const Bytes source = rest_of(from, task);
    const size_t bytes = std::min(source.size(), longest_turn());
    if (binding_.gpu != nullptr) {
        binding_.gpu->mover->copy(rest_of(task.step->block, task).data(), source.first(bytes));
    } else {
        (outgrows_cache(from.bytes) ? stream_bytes : copy_bytes)(rest_of(task.step->block, task), source.first(bytes));
    }
    task.done += bytes;
    task.finished = task.done == task.bytes;
    return true;
}

bool Executor::exchange_signal(Task& task) {
    Link* const link = use(task, task.step->peer);
    if (link == nullptr) return false;
    if (task.step->kind == Kind::signal) return task.finished = link->signal(stamp_of(task));
    const Arrival arrival = link->signalled(stamp_of(task));
    if (arrival == Arrival::different) throw HeaderMismatch{task.step->peer, stamp_of(task), {}};
    return task.finished = arrival == Arrival::matching;
}

bool Executor::settle_loans() {
    return 0 < std::erase_if(borrowers_, [this](int peer) { return links_.link(peer_in_use_ = peer)->settled(); });
}

void Executor::blockers(std::vector<Blocker>& blockers) const {
    for (size_t i = first_; i < last_; ++i) {
        const Task& task = tasks_[i];
        if (task.finished || task.blocker == nobody) continue;
        const bool sending = outbound(task.step->kind);
        blockers.push_back({task.blocker, links_.link(task.blocker), {.arrival = !sending, .departure = sending}});
    }
    for (const int peer : borrowers_) blockers.push_back({peer, links_.link(peer), {.departure = true}});
}

}  // namespace comm
