#include "lib/gpu/device_plan.hpp"

#include <map>
#include <ranges>

namespace comm::gpu {
namespace {

constexpr size_t pack_bytes = sizeof(gpu_kernels::Pack);

// A copy of the schedule, in which `write(step, into)` has written what takes the place of each step.
template <class Write>
Schedule rewritten(const Schedule& schedule, Write write) {
    Schedule copy;
    copy.reset(schedule.rank(), schedule.size());
    copy.set_row(schedule.row());
    for (const Step& step : schedule.steps()) {
        copy.end_round(step.round - copy.round());
        write(step, copy);
    }
    return copy;
}

// Lets an alltoall run in place: a reduce, unlike a receive, may overwrite what its round sends.
Schedule with_reduces_for_receives(const Schedule& schedule) {
    return rewritten(schedule, [&](const Step& step, Schedule& into) {
        if (step.kind != Step::Kind::receive) return into.append(schedule, step);
        into.reduce(step.block, {});
        into.operand(step.peer);
    });
}

// The length that all ranks of the call know its blocks by, if there is one.
std::optional<size_t> common_length(const Call& call) {
    if (has_private_counts(call.signature.kind)) return std::nullopt;
    const std::vector<Extent>& extents = call.inputs.empty() ? call.outputs : call.inputs;
    if (extents.empty()) return call.signature.count * call.element();
    return std::ranges::max(extents, {}, &Extent::bytes).bytes;
}

// Lays a schedule's steps within the host out as a kernel::Plan.
class LanePlanWriter {
public:
    LanePlanWriter(const Call& call, const ExecutionPlan& plan, const Places& places, bool with_network)
        : schedule_(plan.schedule), places_(places), reduces_(reduces(call.signature.kind)) {
        const Slicing& slicing = plan.slicing();
        plan_.row = std::max<size_t>(schedule_.row(), 1);
        size_t scratch_end = 0;
        schedule_.for_each_block([&](const Block& block, int /*round*/) {
            if (schedule_.row() == 0) plan_.row = std::max<uint64_t>(plan_.row, block.bytes);
            if (block.buffer == Buffer::scratch) scratch_end = std::max(scratch_end, block.offset + block.bytes);
        });
        // Beside the host, the lanes keep its slices and its ticks. Alone, they take one slice through all rounds.
        const bool hosts_slices = with_network && slicing.slices() > 1;
        plan_.stripe = stripe_for(call, hosts_slices ? slicing.width() : schedule_.row());
        plan_.slice = hosts_slices   ? slicing.width()
                      : with_network ? plan_.row
                                     : std::min<uint64_t>(plan_.row, uint64_t{plan_.stripe} * kernel::most_lanes);
        plan_.slices = divide_up(plan_.row, plan_.slice);
        plan_.scratch_slices = hosts_slices ? slicing.scratch_slices() : 1;
        plan_.scratch_slice_bytes = divide_up(scratch_end, plan_.row) * plan_.slice;
        plan_.open_ticks = UINT64_MAX;
        lag_ = with_network ? slicing.lag() : 0;
        most_rows_ = plan_.row > UINT32_MAX ? 1 : places.geometry.slot_bytes / plan_.stripe;
    }

    // The steps come in their order.
    void add(const Step& step) {
        if (step.round != round_) end_round();
        round_ = step.round;
        const size_t most = most_rows_ * plan_.row;
        for (size_t done = 0; done == 0 || done < step.block.bytes; done += most) {
            add_rows(step, done, std::min(most, step.block.bytes - done));
        }
    }

    void finish(DevicePlan& into, bool waits_for_host) {
        end_round();
        into.ticks = plan_.slices + (halves_.empty() ? 0 : halves_.back().first_tick);
        if (waits_for_host)
            plan_.open_ticks = std::min<uint64_t>(lag_, into.ticks++);  // the last is for the host's part
        into.lanes = static_cast<unsigned>(
            std::clamp<size_t>(divide_up(std::min(longest_, plan_.slice), plan_.stripe), 1, kernel::most_lanes));
        into.scratch_bytes = std::max<size_t>(into.scratch_bytes, plan_.scratch_slices * plan_.scratch_slice_bytes);
        for (auto [place, one] : traffic_) {
            one.place = place;
            into.traffic.push_back(one);
        }

        std::vector<uint64_t>& words = into.for_lanes;
        append(words, std::vector{plan_});
        std::vector<kernel::Half> halves;
        for (const Half& half : halves_) {
            std::vector<kernel::Step> steps;
            std::vector<kernel::Operand> operands;
            for (Transfer transfer : half.transfers) {
                transfer.step.first_operand = static_cast<uint16_t>(operands.size());
                for (kernel::Operand& operand : transfer.operands) operand.step = static_cast<uint16_t>(steps.size());
                steps.push_back(transfer.step);
                operands.insert(operands.end(), transfer.operands.begin(), transfer.operands.end());
            }
            if (operands.size() > kernel::Half::most_operands) throw std::logic_error("a phase has too many operands");
            halves.push_back({half.first_tick, append(words, steps), append(words, operands)});
        }
        plan_.halves = append(words, halves);
        plan_.sends_early =
            !halves_.empty() && halves_.front().first_tick == 0 && !halves_.front().transfers.empty() &&
            std::ranges::all_of(halves_.front().transfers, [&](const auto& one) { return is_short(one); });
        copy_bytes(std::as_writable_bytes(std::span(words)), bytes_of(plan_));
    }

private:
    struct Transfer {
        kernel::Step step;
        std::vector<kernel::Operand> operands;
    };
    struct Half {
        uint64_t first_tick;
        std::vector<Transfer> transfers;
    };

    // It must be the same on every rank. A short call takes few lanes, each with what packets can carry.
    [[nodiscard]] uint32_t stripe_for(const Call& call, size_t width) const {
        const kernel::Geometry geometry = places_.geometry;
        const std::optional<size_t> length = common_length(call);
        if (!length) return std::min<uint32_t>(geometry.slot_bytes, 32 * kib);
        const size_t rows = schedule_.row() == 0 ? 1 : divide_up(*length, schedule_.row() * places_.ranks.size());
        const size_t least = std::max<size_t>(geometry.packet_bytes / std::max<size_t>(rows, 1), 256);
        const size_t even = divide_up(width == 0 ? *length : width, size_t{kernel::most_lanes});
        return static_cast<uint32_t>(
            std::min<size_t>(round_up(std::max(least, even), 8 * pack_bytes), geometry.slot_bytes));
    }

    [[nodiscard]] bool is_short(const Transfer& transfer) const {
        const auto width = std::min<size_t>({transfer.step.bytes, plan_.slice, plan_.stripe});
        return divide_up(transfer.step.bytes, plan_.row) * round_up(width, pack_bytes) <= places_.geometry.packet_bytes;
    }

    [[nodiscard]] kernel::Operand operand_of(const Block& block, size_t done) const {
        using Kind = kernel::Operand::Kind;
        if (block.buffer == Buffer::scratch)
            return {(block.offset + done) / plan_.row * plan_.slice, 0, Kind::scratch, 0};
        return {block.offset + done, 0, block.buffer == Buffer::input ? Kind::input : Kind::output, 0};
    }
    [[nodiscard]] kernel::Operand operand_of(int peer) const {
        return {0, 0, kernel::Operand::Kind::peer, static_cast<uint8_t>(places_.of(peer).value())};
    }

    // A step goes into the first phase of its round that has no step yet with its peers in its direction.
    void add_rows(const Step& step, size_t done, size_t bytes) {
        longest_ = std::max<uint64_t>(longest_, bytes);
        const bool sends = step.kind == Step::Kind::send;
        Transfer transfer{{bytes, step.division, 0, 1, 1, reduces_ && step.kind == Step::Kind::reduce}, {}};
        if (step.operand_count == 0)
            transfer.operands.push_back(sends ? operand_of(step.block, done) : operand_of(step.peer));
        for (const Operand& operand : schedule_.operands(step)) {
            const bool local = operand.peer == Operand::local;
            transfer.operands.push_back(local ? operand_of(operand.block, done) : operand_of(operand.peer));
        }
        transfer.step.sources = static_cast<uint8_t>(transfer.operands.size());
        transfer.operands.push_back(sends ? operand_of(step.peer) : operand_of(step.block, done));

        std::optional<size_t> phase;
        schedule_.for_each_peer(step,
                                [&](int peer) { phase = std::max(phase.value_or(0), phases_used_[{peer, sends}]); });
        if (!phase) return without_peers_.push_back(std::move(transfer));
        schedule_.for_each_peer(step, [&](int peer) {
            phases_used_[{peer, sends}] = *phase + 1;
            DevicePlan::Traffic& traffic = traffic_[operand_of(peer).place];
            (sends ? traffic.sent : traffic.received) += bytes;
            traffic.steps += sends ? 1 : 0;
        });
        std::vector<Transfer>& half = half_of(*phase, sends);
        const auto has_same_source = [&](const Transfer& other) {
            return other.step.bytes == bytes && other.operands.front().kind == transfer.operands.front().kind &&
                   other.operands.front().offset == transfer.operands.front().offset;
        };
        // A block that goes to several peers is read once.
        const auto twin = sends ? std::ranges::find_if(half, has_same_source) : half.end();
        if (twin == half.end()) return half.push_back(std::move(transfer));
        twin->operands.push_back(transfer.operands.back());
        ++twin->step.targets;
    }

    std::vector<Transfer>& half_of(size_t phase, bool sends) {
        const size_t first = round_start_ + 2 * phase;
        if (halves_.size() <= first) halves_.resize(first + 2, {static_cast<uint64_t>(round_) * lag_, {}});
        return halves_[first + (sends ? 0 : 1)].transfers;
    }

    // Steps without a peer come after all sends, since they may overwrite what those read.
    void end_round() {
        constexpr size_t in_a_phase = 16;
        const size_t last_phase = std::max<size_t>((halves_.size() - round_start_) / 2, 1) - 1;
        for (size_t i = 0; i < without_peers_.size(); ++i)
            half_of(last_phase + i / in_a_phase, false).push_back(std::move(without_peers_[i]));
        without_peers_.clear();
        phases_used_.clear();
        round_start_ = halves_.size();
    }

    const Schedule& schedule_;
    const Places& places_;
    bool reduces_;
    kernel::Plan plan_{};
    size_t lag_;
    size_t most_rows_;  // of a step, whose pieces must fit into a slot
    uint64_t longest_ = 0;
    std::vector<Half> halves_;
    std::map<uint32_t, DevicePlan::Traffic> traffic_;

    int round_ = 0;
    size_t round_start_ = 0;
    std::map<std::pair<int, bool>, size_t> phases_used_;  // by peer, and whether for sends
    std::vector<Transfer> without_peers_;
};

}  // namespace

DevicePlan::DevicePlan(const Call& call, ExecutionPlan planned, const Places& places)
    : whole(std::move(planned)),
      lanes(lanes_for(std::max(call.input.size(), call.output.size()))),
      scratch_bytes(whole.slicing().scratch_bytes()) {
    if (call.input_copy && !call.input_copy->weighted) whole.schedule = with_reduces_for_receives(whole.schedule);
    const Schedule& schedule = whole.schedule;
    const auto is_remote = [&](const Step& step) {
        bool remote = false;
        schedule.for_each_peer(step, [&](int peer) { remote |= !places.of(peer); });
        return remote;
    };
    const bool with_network = std::ssize(places.ranks) < schedule.size();
    if (!places.whole_host || whole.mixes_levels() || (with_network && places.ranks.size() == 1)) return;

    LanePlanWriter writer(call, whole, places, with_network);
    for (const Step& step : schedule.steps()) {
        if (!is_remote(step)) writer.add(step);
    }
    const unsigned for_frames = lanes;
    const bool uses_network = std::ranges::any_of(schedule.steps(), is_remote);
    writer.finish(*this, uses_network);
    if (!uses_network) return;

    lanes = std::max(lanes, for_frames);
    network = whole;
    int last_local_round = -1;
    network->schedule = rewritten(schedule, [&](const Step& step, Schedule& into) {
        if (is_remote(step)) {
            last_network_tick = static_cast<size_t>(step.round) * whole.slicing().lag() + whole.slicing().slices() - 1;
            into.append(schedule, step);
        } else if (std::exchange(last_local_round, step.round) != step.round) {
            into.segment({.longest = schedule.row()});
        }
    });
}

}  // namespace comm::gpu
