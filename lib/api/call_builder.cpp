#include "lib/api/call_builder.hpp"

#include <algorithm>

#include "lib/memory/pool.hpp"

namespace comm {
namespace {

uintptr_t address_of(Bytes bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); }

// The parts of a buffer that a call uses, by address.
std::vector<Bytes> blocks_of(Bytes buffer, std::span<const Extent> extents) {
    std::vector<Bytes> blocks;
    if (extents.empty()) blocks.push_back(buffer);
    for (const Extent& extent : extents) {
        if (extent.bytes > 0) blocks.push_back(buffer.subspan(extent.offset, extent.bytes));
    }
    std::ranges::sort(blocks, {}, address_of);
    return blocks;
}

// `outputs` do not overlap each other.
bool any_overlap(std::span<const Bytes> inputs, std::span<const Bytes> outputs) {
    return std::ranges::any_of(inputs, [&](Bytes input) {
        const auto after = std::ranges::lower_bound(outputs, address_of(input) + input.size(), {}, address_of);
        return after != outputs.begin() && overlap(*std::prev(after), input);
    });
}

void check_buffer(const void* buffer, size_t bytes, const char* name) {
    if (buffer == nullptr && bytes > 0)
        throw Error(COMM_ERR_ARGUMENT, "{} is NULL, but must hold {} bytes", name, bytes);
}

}  // namespace

void CallBuilder::type(comm_dtype_t dtype) {
    if (!is_valid(dtype))
        throw Error(COMM_ERR_ARGUMENT, "dtype is {}, which is no comm_dtype_t", static_cast<int>(dtype));
    call_.signature.dtype = static_cast<uint8_t>(dtype);
    element_ = size_of(dtype);
}

void CallBuilder::reduction(BuiltIn how) {
    const auto [dtype, op] = how;
    type(dtype);
    if (!is_valid(op)) throw Error(COMM_ERR_ARGUMENT, "op is {}, which is no comm_op_t", static_cast<int>(op));
    call_.signature.op = static_cast<uint16_t>(op);
    call_.kernel = find_kernel(dtype, op);
    if (call_.kernel == nullptr)
        throw Error(COMM_ERR_ARGUMENT, "op {} is not defined on dtype {}", name_of(op), name_of(dtype));
    if (op == COMM_AVG && is_scan(call_.signature.kind))
        throw Error(COMM_ERR_ARGUMENT, "op avg is not defined on a scan");
}

void CallBuilder::reduction(const comm_reduction_t* custom) {
    call_.custom = required(custom, "reduction");
    if (custom->combine == nullptr) throw Error(COMM_ERR_ARGUMENT, "reduction->combine is NULL");
    element_ = custom->element_bytes;
    if (element_ == 0 || element_ > COMM_MAX_BYTES) {
        throw Error(COMM_ERR_ARGUMENT, "reduction->element_bytes is {}, and must be 1 to {}", element_, COMM_MAX_BYTES);
    }
    const size_t shown = std::min<size_t>(element_, CustomOp::longest_element);
    call_.signature.dtype = COMM_UINT8;
    call_.signature.op =
        static_cast<uint16_t>(shown | CustomOp::marker | (custom->commutative != 0 ? 0U : CustomOp::ordered));
    if (shown == CustomOp::longest_element) call_.detail = element_;
}

bool CallBuilder::root(int root, const char* name) {
    call_.signature.root = checked_rank(communicator_, root, name);
    return root == communicator_.rank();
}

void CallBuilder::source(int source, unsigned flags, comm_received_t* received) {
    if ((flags & ~(COMM_RECV_SHORTER | COMM_RECV_STANDING)) != 0)
        throw Error(COMM_ERR_ARGUMENT, "flags is {:#x}, which has bits that are no COMM_RECV_*", flags);
    call_.signature.root = source == COMM_ANY_SOURCE ? source : checked_rank(communicator_, source, "source");
    call_.signature.op = static_cast<uint16_t>(flags);
    call_.received = received;
}

size_t CallBuilder::checked_bytes(size_t count, const char* name, size_t blocks) const {
    size_t largest = 0;
    if (__builtin_mul_overflow(count, element_ * blocks, &largest) || largest > COMM_MAX_BYTES) {
        throw Error(COMM_ERR_ARGUMENT, "{} is {}, which takes a buffer past the limit of {} bytes", name, count,
                    COMM_MAX_BYTES);
    }
    return count * element_;
}

size_t CallBuilder::count(size_t count, const char* name, size_t blocks) {
    const size_t bytes = checked_bytes(count, name, blocks);
    call_.signature.count = call_.custom.combine != nullptr ? bytes : count;
    return bytes;
}

void CallBuilder::input(const void* buffer, size_t bytes, const char* name) {
    check_buffer(buffer, bytes, name);
    call_.input = {static_cast<const std::byte*>(buffer), bytes};
    call_.input_hold = Pool::of_process().hold(call_.input);
}

void CallBuilder::output(void* buffer, size_t bytes, const char* name) {
    check_buffer(buffer, bytes, name);
    call_.output = {static_cast<std::byte*>(buffer), bytes};
    call_.output_hold = Pool::of_process().hold(call_.output);
}

void CallBuilder::copy_input() {
    if (!call_.input.empty()) call_.input_copy = std::make_unique<InputCopy>();
}

void CallBuilder::weigh(const void* weight) {
    if (!is_scalar(call_.dtype()))
        throw Error(COMM_ERR_ARGUMENT, "a weighted sum is not defined on dtype {}", name_of(call_.dtype()));
    const std::byte& first = required(static_cast<const std::byte*>(weight), "weight");
    copy_input();
    if (!call_.input_copy) return;
    call_.input_copy->weighted = true;
    const gpu::StreamQueue* const queue = communicator_.stream_queue();
    if (queue != nullptr && queue->workspace().residence(weight, "weight") != gpu::Residence::pageable) {
        call_.input_copy->weight_at = &first;
    } else {
        copy_bytes(mutable_bytes_of(call_.input_copy->weight), {&first, element_});
    }
}

// Returns where the last block ends.
size_t CallBuilder::extents(std::vector<Extent>& extents, const size_t* counts, const size_t* offsets,
                            const char* side) const {
    if (counts == nullptr) throw Error(COMM_ERR_ARGUMENT, "{}counts is NULL", side);
    const size_t limit = COMM_MAX_BYTES / element_;
    extents.reserve(size());
    size_t end = 0;
    for (size_t rank = 0; rank < size(); ++rank) {
        const size_t count = counts[rank];
        const size_t offset = count == 0 ? 0 : offsets == nullptr ? end : offsets[rank];
        if (count > limit || offset > limit - count) {
            throw Error(COMM_ERR_ARGUMENT,
                        "{0}counts[{1}] is {2} at {0}offsets {3}, which takes a buffer past the limit of {4} bytes",
                        side, rank, count, offset, COMM_MAX_BYTES);
        }
        extents.push_back({offset * element_, count * element_});
        end = std::max(end, offset + count);
    }
    return end * element_;
}

Extent CallBuilder::uneven_input(const void* buffer, const size_t* counts, const size_t* offsets) {
    input(buffer, extents(call_.inputs, counts, offsets, "send"));
    return call_.inputs[rank()];
}

Extent CallBuilder::uneven_output(void* buffer, const size_t* counts, const size_t* offsets) {
    output(buffer, extents(call_.outputs, counts, offsets, "recv"));
    const std::vector<Bytes> blocks = blocks_of(call_.output, call_.outputs);
    if (std::ranges::adjacent_find(blocks, overlap) != blocks.end()) {
        throw Error(COMM_ERR_ARGUMENT, "recvoffsets make two ranks' blocks overlap");
    }
    return call_.outputs[rank()];
}

size_t CallBuilder::own_input(const void* buffer, size_t count) {
    input(buffer, checked_bytes(count, "sendcount", 1));
    return call_.inputs.emplace_back(Extent{0, call_.input.size()}).bytes;
}

size_t CallBuilder::own_output(void* buffer, size_t count) {
    output(buffer, checked_bytes(count, "recvcount", 1));
    return call_.outputs.emplace_back(Extent{0, call_.output.size()}).bytes;
}

void CallBuilder::agree_on_counts() {
    for (const Extent& extent : call_.inputs.empty() ? call_.outputs : call_.inputs) {
        call_.signature.count += extent.bytes / size_of(call_.dtype());  // bytes, of the caller's own elements
        call_.detail = mix(call_.detail, extent.bytes);
    }
}

void CallBuilder::apart() const {
    if (overlap(call_.input, call_.output) &&
        any_overlap(blocks_of(call_.input, call_.inputs), blocks_of(call_.output, call_.outputs))) {
        throw Error(COMM_ERR_ARGUMENT, "send and recv overlap, other than in place");
    }
}

void CallBuilder::apart_or_in_place(size_t offset) const {
    const bool gathers = call_.input.size() < call_.output.size();
    const Bytes smaller = gathers ? call_.input : call_.output;
    const Bytes larger = gathers ? call_.output : call_.input;
    if (address_of(smaller) != address_of(larger) + offset) return apart();
    if (call_.signature.kind != CallKind::reduce_scatterv) return;
    const auto touches_output = [&](Bytes block) { return overlap(block, call_.output); };
    if (std::ranges::count_if(blocks_of(call_.input, call_.inputs), touches_output) > 1) {
        throw Error(COMM_ERR_ARGUMENT,
                    "sendoffsets make another rank's block overlap the one that is reduced in place");
    }
}

}  // namespace comm
