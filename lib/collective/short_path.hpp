// The latency of a short call is mostly instructions. So its steps are first run in plain order, whole, for as long as
// that needs no more than a brief spin; the executor takes over at the first step that needs more.
#pragma once

#include "lib/collective/executor.hpp"

namespace comm {

// Whether the schedule has only short blocks, none in scratch, and sends first in every round.
bool is_short(const Schedule& schedule);

// `find_link(peer)` gives a link, or null if it is not made yet.
template <class FindLink>
class ShortPath {
public:
    static constexpr size_t most_operands = 32;

    ShortPath(const Schedule& schedule, const Binding& binding, FindLink find_link, unsigned spins)
        : schedule_(schedule), binding_(binding), find_link_(find_link), spins_(spins) {}

    Progress run() {
        try {
            for (const Step& step : schedule_.steps()) {
                if (!run(step)) break;
                ++progress_.steps;
            }
        } catch (const Error& error) {
            throw LinkFailure{peer_, error};
        }
        return progress_;
    }

private:
    bool run(const Step& step) {
        const StepHeader stamp{binding_.digest, step.block.bytes};
        switch (step.kind) {
        case Step::Kind::send: return send(step, stamp);
        case Step::Kind::receive: return receive(step, stamp);
        case Step::Kind::reduce: return reduce(step, stamp);
        case Step::Kind::copy: return copy(step);
        case Step::Kind::signal: return use(step.peer) && link_->signal(stamp);
        case Step::Kind::wait: return wait(step, stamp);
        }
        return false;
    }

    bool send(const Step& step, const StepHeader& stamp) {
        if (!use(step.peer)) return false;
        const size_t accepted = link_->send(bytes_of(stamp), locate(step.block), nullptr);
        link_->counters().sent.add(accepted - std::min(accepted, sizeof stamp));
        if (accepted == sizeof stamp + stamp.bytes) return true;
        progress_.sent = accepted;
        return false;
    }

    bool receive(const Step& step, const StepHeader& stamp) {
        const std::byte* const data = arrival(step.peer, stamp);
        if (data == nullptr) return false;
        copy_bytes(locate(step.block), {data, stamp.bytes});
        link_->counters().copied.add(stamp.bytes);
        consume(*link_, stamp);
        return true;
    }

    bool reduce(const Step& step, const StepHeader& stamp) {
        const std::span<const Operand> operands = schedule_.operands(step);
        if (operands.size() > most_operands) return false;
        std::array<const std::byte*, most_operands> sources;  // NOLINT(*-member-init): only what is written is read
        for (size_t i = 0; i < operands.size(); ++i) {
            const bool local = operands[i].peer == Operand::local;
            sources[i] = local ? locate(operands[i].block).data() : arrival(operands[i].peer, stamp);
            if (!local && sources[i] == nullptr) return false;
        }
        if (const size_t count = stamp.bytes >> std::countr_zero(binding_.element); count > 0) {
            binding_.kernel(locate(step.block).data(), {sources.data(), operands.size()}, count, step.divisor);
        }
        for (const Operand& operand : operands) {
            if (operand.peer != Operand::local && use(operand.peer)) consume(*link_, stamp);
        }
        return true;
    }

    bool copy(const Step& step) {
        const Bytes from = locate(schedule_.operands(step).front().block);
        if (const MutableBytes into = locate(step.block); into.data() != from.data()) copy_bytes(into, from);
        return true;
    }

    bool wait(const Step& step, const StepHeader& stamp) {
        if (!use(step.peer)) return false;
        Arrival arrival = link_->signalled(stamp);
        while (arrival == Arrival::none && spin()) arrival = link_->signalled(stamp);
        return arrival == Arrival::matching;
    }

    // The data of the peer's next message, if all of it is there and matches. The executor reports one that does not.
    const std::byte* arrival(int peer, const StepHeader& stamp) {
        if (!use(peer)) return nullptr;
        const size_t whole = sizeof stamp + stamp.bytes;
        Bytes arrived = link_->peek(sizeof stamp, whole);
        while (arrived.empty() && spin()) arrived = link_->peek(sizeof stamp, whole);
        return arrived.size() >= whole && load<StepHeader>(arrived) == stamp ? arrived.subspan(sizeof stamp).data()
                                                                             : nullptr;
    }

    static void consume(Link& link, const StepHeader& stamp) {
        link.consume(sizeof stamp + stamp.bytes);
        link.counters().received.add(stamp.bytes);
    }

    bool use(int peer) { return (link_ = find_link_(peer_ = peer)) != nullptr; }
    bool spin() {
        if (spins_ == 0) return false;
        --spins_;
        return true;
    }

    [[nodiscard]] MutableBytes locate(const Block& block) const {
        if (block.bytes == 0) return {};
        // A schedule writes the input only when the call is in place.
        std::byte* const base =
            block.buffer == Buffer::input ? const_cast<std::byte*>(binding_.input) : binding_.output;
        return {base + block.offset, block.bytes};
    }

    const Schedule& schedule_;
    const Binding& binding_;
    FindLink find_link_;
    unsigned spins_;
    Progress progress_;
    int peer_ = 0;
    Link* link_ = nullptr;
};

}  // namespace comm
