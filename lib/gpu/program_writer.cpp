#include "lib/gpu/program_writer.hpp"

#include <map>

#include "lib/base/hash.hpp"
#include "lib/gpu/weight.hpp"

namespace comm::gpu {
namespace {

uint64_t address_of(const std::byte* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// Whether any of the collectives writes what another reads or writes.
bool depend_on_each_other(std::span<const Call* const> collectives) {
    if (collectives.size() < 2) return false;
    if (std::ranges::count_if(collectives, [](const Call* call) { return call->scratch != nullptr; }) > 1) return true;
    struct Access {
        Bytes bytes;
        size_t call;
        bool writes;
    };
    std::vector<Access> accesses;
    for (size_t index = 0; const Call* const call : collectives) {
        accesses.push_back({call->input, index, false});
        accesses.push_back({call->output, index, true});
        if (call->input_copy && call->input_copy->weight_at != nullptr)
            accesses.push_back({{call->input_copy->weight_at, call->element()}, index, false});
        ++index;
    }
    std::erase_if(accesses, [](const Access& access) { return access.bytes.empty(); });
    std::ranges::sort(accesses, {}, [](const Access& access) { return address_of(access.bytes.data()); });
    // A run of accesses that overlap is harmless if they are all reads, or all of one call.
    Access run{};
    uint64_t end = 0;
    bool several_calls = false;
    for (const Access& access : accesses) {
        if (address_of(access.bytes.data()) >= end) {
            run = access;
            several_calls = false;
        }
        end = std::max(end, address_of(access.bytes.data()) + access.bytes.size());
        run.writes |= access.writes;
        several_calls |= access.call != run.call;
        if (run.writes && several_calls) return true;
    }
    return false;
}

class ProgramWriter {
public:
    ProgramWriter(const Tallies& before, const Places& places) : places_(places), tallies_(before) {
        append(written_.words, std::vector{header_});
    }

    void add(const Call& call) {
        add_to(tallies_, call, places_);
        if (!call.on_stream) return;
        const bool message = is_message(call.signature.kind);
        message ? add_message(call) : add_collective(call);
        if (!call.gpu_reaches_output) return;
        for_each_filled(call, [&](MutableBytes part) {
            outputs_.push_back({address_of(part.data()), part.size(), message ? UINT64_MAX : header_.ticks});
        });
    }

    WrittenProgram finish(uint32_t recording) {
        std::vector<uint64_t>& words = written_.words;
        std::vector<kernel::MessageSequence> sequences;
        for (const auto& [number, sequence] : sequences_) {
            if (!sequence.messages.empty()) sequences.push_back({number, append(words, sequence.messages)});
        }
        std::vector<kernel::Addend> addends;
        for (uint32_t sequence = 0; sequence < tallies_.of.size(); ++sequence) {
            if (tallies_.of[sequence].count > 0) addends.push_back({sequence, tallies_.of[sequence]});
        }
        header_.recording = recording;
        header_.host_receives = tallies_.host_receives;
        header_.ordered = depend_on_each_other(collective_calls_);
        header_.attentive |= header_.awaits_close;
        header_.collectives = append(words, collectives_);
        header_.sequences = append(words, sequences);
        header_.addends = append(words, addends);
        header_.outputs = append(words, outputs_);
        copy_bytes(std::as_writable_bytes(std::span(words)), bytes_of(header_));
        return std::move(written_);
    }

    void await_close(unsigned lanes) {
        header_.awaits_close = true;
        written_.lanes = std::max(written_.lanes, lanes);
    }

private:
    struct Sequence {
        std::vector<kernel::Message> messages;
        bool staged = false;  // from here on, since a message in host memory must keep its place in the order
    };

    void add_collective(const Call& call) {
        const DevicePlan* const plan = call.device_plan.get();
        kernel::Collective collective{};
        collective.tally = tallies_.of[kernel::collective_sequence];
        collective.first_tick = header_.ticks;
        collective.ticks = plan != nullptr ? plan->ticks : 1;
        header_.ticks += collective.ticks;
        header_.attentive |= plan == nullptr || plan->needs_host();
        if (plan != nullptr) written_.lanes = std::max(written_.lanes, plan->lanes);
        if (plan != nullptr && plan->has_lanes()) bind(collective, call, *plan);
        collectives_.push_back(collective);
        collective_calls_.push_back(&call);
    }

    void bind(kernel::Collective& collective, const Call& call, const DevicePlan& plan) {
        uint32_t& offset = plans_[&plan];
        if (offset == 0) offset = append(written_.words, plan.for_lanes).offset;
        collective.plan = offset;
        collective.lanes = static_cast<uint8_t>(plan.lanes);
        std::ranges::copy(
            std::array{address_of(call.input.data()), address_of(call.output.data()), address_of(call.scratch)},
            collective.buffers);
        collective.op = static_cast<uint8_t>(call.signature.op);
        collective.dtype =
            static_cast<uint8_t>(gpu_kernels::reduced_as(call.dtype(), static_cast<comm_op_t>(collective.op)));
        if (const std::optional<Weight> weight = Weight::of(call)) {
            collective.weighted = true;
            collective.weight = weight->word;
            collective.weight_bytes = weight->bytes;
        }
    }

    void add_message(const Call& call) {
        const Bytes buffer = call.signature.kind == CallKind::send ? call.input : call.output;
        const unsigned lanes = call.on_gpu ? lanes_for(buffer.size()) : 1;
        const std::optional<uint32_t> number = sequence_of(call, places_);
        if (number) sequences_[*number].staged |= !call.on_gpu;
        if (!number || sequences_[*number].staged) return await_close(lanes);
        kernel::Tally tally = tallies_.of[*number];
        tally.digest += mix(static_cast<uint32_t>(call.tag), buffer.size());
        const size_t stripe =
            std::min<size_t>(round_up(divide_up(std::max<size_t>(buffer.size(), 1), size_t{lanes}), size_t{128}),
                             places_.geometry.slot_bytes);
        sequences_[*number].messages.push_back(
            {address_of(buffer.data()), buffer.size(), tally, static_cast<uint32_t>(stripe), lanes});
        written_.lanes = std::max(written_.lanes, lanes);
    }

    const Places& places_;
    Tallies tallies_;
    WrittenProgram written_;
    kernel::Program header_{};
    std::vector<kernel::Collective> collectives_;
    std::vector<const Call*> collective_calls_;
    std::map<const DevicePlan*, uint32_t> plans_;
    std::map<uint32_t, Sequence> sequences_;
    std::vector<kernel::Output> outputs_;
};

}  // namespace

std::optional<uint32_t> sequence_of(const Call& call, const Places& places) {
    if (!is_message(call.signature.kind)) return kernel::collective_sequence;
    const std::optional<uint32_t> place = places.of(call.signature.root);
    if (!place) return std::nullopt;
    return kernel::sequence_of(*place, call.signature.kind == CallKind::recv);
}

void add_to(Tallies& tallies, const Call& call, const Places& places) {
    tallies.host_receives |= !call.on_stream && call.signature.kind == CallKind::recv;
    const std::optional<uint32_t> sequence = sequence_of(call, places);
    if (!sequence) return;
    const auto words = std::bit_cast<std::array<uint64_t, 2>>(call.signature);
    const uint64_t digest = is_message(call.signature.kind) ? mix(0, static_cast<uint32_t>(call.tag))
                                                            : mix(words[0], words[1] + call.detail);
    tallies.of.at(*sequence) = tallies.of.at(*sequence) + kernel::Tally{1, digest};
}

WrittenProgram write_program(std::span<const Call* const> calls, const Tallies& before, const Places& places,
                             uint32_t recording) {
    ProgramWriter writer(before, places);
    for (const Call* const call : calls) writer.add(*call);
    return writer.finish(recording);
}

WrittenProgram program_for_commands(unsigned lanes) {
    const Places none;
    ProgramWriter writer({}, none);
    writer.await_close(lanes);
    return writer.finish(0);
}

}  // namespace comm::gpu
