// The latency of a short call is mostly instructions. So its steps are first run in plain order, whole, for as long as
// that needs no more than a brief spin; the executor takes over at the first step that needs more.
#pragma once

#include "lib/call/call.hpp"
#include "lib/collective/executor.hpp"

namespace comm {

constexpr unsigned short_path_spins = 256;

// `find_link(peer)` gives a link, or null if it is not made yet.
template <class FindLink>
class ShortPath {
public:
    static constexpr size_t most_operands = 32;

    ShortPath(const Schedule& schedule, const Call& call, uint64_t digest, FindLink find_link, unsigned spins)
        : schedule_(schedule), call_(call), digest_(digest), find_link_(find_link), spins_(spins) {}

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
        const StepHeader header{digest_, step.block.bytes};
        switch (step.kind) {
        case Step::Kind::send: return send(step, header);
        case Step::Kind::receive: return receive(step, header);
        case Step::Kind::reduce: return reduce(step, header);
        case Step::Kind::copy: return copy(step);
        case Step::Kind::signal: return use(step.peer) && link_->signal().notify(header);
        case Step::Kind::wait: return wait(step, header);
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
        if (operands.size() > most_operands) return false;
        std::array<const std::byte*, most_operands> sources;  // NOLINT(*-member-init): only what is written is read
        for (size_t i = 0; i < operands.size(); ++i) {
            const bool local = operands[i].peer == Operand::local;
            sources[i] = local ? locate(operands[i].block).data() : arrival(operands[i].peer, header);
            if (!local && sources[i] == nullptr) return false;
        }
        if (const size_t count = header.bytes >> std::countr_zero(call_.element()); count > 0) {
            call_.kernel(locate(step.block).data(), {sources.data(), operands.size()}, count, step.divisor);
        }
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
    bool spin() {
        if (spins_ == 0) return false;
        --spins_;
        return true;
    }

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
    unsigned spins_;
    Progress progress_;
    int peer_ = 0;
    Link* link_ = nullptr;
};

}  // namespace comm
