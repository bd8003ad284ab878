#include "tests/conformance/trial.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace conformance {
namespace {

using reference::Bytes;

constexpr size_t guard = 64;

// Bytes that repeat for ever.
class Pattern {
public:
    // Starts `phase` bytes into `cycle`. At most `bytes` will be wanted.
    Pattern(const Bytes& cycle, size_t phase, size_t bytes) {
        if (bytes == 0) return;
        run_ = cycle;
        std::ranges::rotate(run_, run_.begin() + static_cast<ptrdiff_t>(phase % cycle.size()));
        while (run_.size() < std::min<size_t>(bytes, 32 * 1024)) {
            const Bytes half = run_;
            run_.insert(run_.end(), half.begin(), half.end());
        }
        bytes_ = bytes;
    }
    static Pattern filler(size_t bytes) { return {Bytes(guard, std::byte{0xa5}), 0, bytes}; }

    void write(Buffer& buffer, size_t offset) const {
        for (size_t done = 0; done < bytes_; done += run_.size()) buffer.write(offset + done, part(done));
    }

    std::string compare(Buffer& buffer, size_t offset, comm_dtype_t dtype, std::string_view what) const {
        for (size_t done = 0; done < bytes_; done += run_.size()) {
            const auto wrong = reference::difference(dtype, buffer.read(offset + done, part(done).size()), part(done));
            if (!wrong.empty()) return fmt::format("{}, {} bytes in: {}. ", what, done, wrong);
        }
        return {};
    }

private:
    [[nodiscard]] std::span<const std::byte> part(size_t done) const {
        return std::span(run_).first(std::min(run_.size(), bytes_ - done));
    }

    Bytes run_;
    size_t bytes_ = 0;
};

std::string untouched(Buffer& buffer, size_t from, size_t to, std::string_view what) {
    return Pattern::filler(to - from).compare(buffer, from, COMM_UINT8, what);
}

const size_t* offsets(const Layout::Blocks& blocks) { return blocks.packed ? nullptr : blocks.offsets.data(); }

}  // namespace

Trial::Trial(const Call& call, comm_t comm)
    : call_(call),
      comm_(comm),
      rank_(comm_get_rank(comm)),
      size_(comm_get_size(comm)),
      element_(call.element()),
      layout_(layout_of(call, rank_, size_)) {
    const auto ranks = static_cast<size_t>(size_);
    const size_t longest = has_blocks(call.kind) ? (call.count + 2) * ranks : call.count;
    if (call.function) {
        function_ = std::make_shared<const reference::Function>(*call.function);
        std::mt19937_64 shared(call.seed);
        while (inputs_.size() < ranks) inputs_.push_back(function_->elements(std::min(longest, period), shared));
    } else {
        inputs_ =
            inputs(is_reduction(call.kind) ? call.data : Data::awkward, call.dtype, call.op, ranks, longest, call.seed);
    }

    std::mt19937_64 random(call.seed ^ static_cast<uint64_t>(rank_ + 1) << 32);
    if (layout_.in_place) {
        whole_ = allocate_area(std::max(layout_.input, layout_.output), random);
        input_ = {whole_.buffer, whole_.start + layout_.input_at * element_, layout_.input * element_};
        output_ = {whole_.buffer, whole_.start + layout_.output_at * element_, layout_.output * element_};
    } else {
        input_ = allocate_area(layout_.input, random);
        output_ = allocate_area(layout_.output, random);
    }
    Pattern(inputs_[static_cast<size_t>(rank_)], 0, input_.bytes).write(*input_.buffer, input_.start);
}

Trial::Area Trial::allocate_area(size_t count, std::mt19937_64& random) const {
    const size_t start = guard + (call_.aligned ? 0 : random() % 64);
    const size_t total = start + count * element_ + guard;
    Memory memory = call_.memories[random() % call_.memories.size()];
    if (memory == Memory::either) {
        const bool on_gpu = comm_get_device(comm_) != COMM_HOST && (call_.seed + static_cast<uint64_t>(rank_)) % 3 != 0;
        memory = on_gpu ? Memory::device : Memory::malloc;
    }
    Area area{allocate(memory, total), start, count * element_};
    Pattern::filler(total).write(*area.buffer, 0);
    return area;
}

comm_status_t Trial::submit_with_function() const {
    const void* send = input_.address();
    void* recv = output_.address();
    const size_t count = call_.count;
    const comm_reduction_t how = function_->reduction();
    switch (call_.kind) {
    case Kind::allreduce: return comm_allreduce_custom(send, recv, count, &how, comm_, nullptr);
    case Kind::reduce: return comm_reduce_custom(send, recv, count, &how, call_.root, comm_, nullptr);
    case Kind::reduce_scatter: return comm_reduce_scatter_custom(send, recv, count, &how, comm_, nullptr);
    case Kind::scan: return comm_scan_custom(send, recv, count, &how, comm_, nullptr);
    case Kind::exscan: return comm_exscan_custom(send, recv, count, &how, comm_, nullptr);
    default:
        return comm_reduce_scatterv_custom(send, layout_.sent.counts.data(), offsets(layout_.sent), recv, &how, comm_,
                                           nullptr);
    }
}

comm_status_t Trial::submit(void* stream) const {
    if (function_) return submit_with_function();
    const void* send = input_.address();
    void* recv = output_.address();
    const size_t count = call_.count;
    const comm_dtype_t dtype = call_.dtype;
    const Layout::Blocks& sent = layout_.sent;
    const Layout::Blocks& received = layout_.received;
    switch (call_.kind) {
    case Kind::barrier: return comm_barrier(comm_);
    case Kind::allreduce: return comm_allreduce(send, recv, count, dtype, call_.op, comm_, stream);
    case Kind::reduce: return comm_reduce(send, recv, count, dtype, call_.op, call_.root, comm_, stream);
    case Kind::reduce_scatter: return comm_reduce_scatter(send, recv, count, dtype, call_.op, comm_, stream);
    case Kind::broadcast: return comm_broadcast(send, recv, count, dtype, call_.root, comm_, stream);
    case Kind::gather: return comm_gather(send, recv, count, dtype, call_.root, comm_, stream);
    case Kind::scatter: return comm_scatter(send, recv, count, dtype, call_.root, comm_, stream);
    case Kind::allgather: return comm_allgather(send, recv, count, dtype, comm_, stream);
    case Kind::alltoall: return comm_alltoall(send, recv, count, dtype, comm_, stream);
    case Kind::allgatherv:
        return comm_allgatherv(send, recv, received.counts.data(), offsets(received), dtype, comm_, stream);
    case Kind::reduce_scatterv:
        return comm_reduce_scatterv(send, sent.counts.data(), offsets(sent), recv, dtype, call_.op, comm_, stream);
    case Kind::alltoallv:
        return comm_alltoallv(send, sent.counts.data(), offsets(sent), recv, received.counts.data(), offsets(received),
                              dtype, comm_, stream);
    case Kind::gatherv:
        return comm_gatherv(send, layout_.input, recv, received.counts.data(), offsets(received), dtype, call_.root,
                            comm_, stream);
    case Kind::scatterv:
        return comm_scatterv(send, sent.counts.data(), offsets(sent), recv, layout_.output, dtype, call_.root, comm_,
                             stream);
    case Kind::scan: return comm_scan(send, recv, count, dtype, call_.op, comm_, stream);
    case Kind::exscan: return comm_exscan(send, recv, count, dtype, call_.op, comm_, stream);
    case Kind::shift: break;
    }
    REQUIRE_OK(comm_group_start());
    REQUIRE_OK(comm_send(send, count, dtype, (rank_ + call_.root) % size_, call_.tag, comm_, stream));
    REQUIRE_OK(comm_recv(recv, count, dtype, *layout_.pieces[0].rank, call_.tag, comm_, stream));
    return comm_group_end(nullptr);
}

Bytes Trial::reduced() const {
    const int ranks = call_.kind == Kind::scan ? rank_ + 1 : call_.kind == Kind::exscan ? rank_ : size_;
    const auto operands = std::span(inputs_).first(static_cast<size_t>(ranks));
    return function_ ? function_->reduce(operands) : reference::reduce(call_.dtype, call_.op, operands, size_);
}

std::string Trial::output_faults() const {
    auto pieces = layout_.pieces;
    std::ranges::sort(pieces, {}, [](const Layout::Piece& piece) { return std::pair(piece.to, piece.count); });
    std::string faults;
    size_t checked = output_.start;
    for (const auto& [to, count, rank, from] : pieces) {
        const size_t at = output_.start + to * element_;
        const Bytes source = rank ? inputs_[static_cast<size_t>(*rank)] : reduced();
        const std::string what = rank ? fmt::format("the block from rank {}", *rank) : "the result";
        faults += untouched(*output_.buffer, checked, at, "a gap in recv");
        faults += Pattern(source, from * element_, count * element_).compare(*output_.buffer, at, call_.dtype, what);
        checked = at + count * element_;
    }
    if (layout_.in_place) return faults;
    return faults + untouched(*output_.buffer, checked, output_.start + output_.bytes, "the unused part of recv");
}

std::string Trial::faults() const {
    const auto guards = [](const Area& area, std::string_view name) {
        const size_t end = area.start + area.bytes;
        return untouched(*area.buffer, 0, area.start, fmt::format("the guard before {}", name)) +
               untouched(*area.buffer, end, end + guard, fmt::format("the guard after {}", name));
    };
    if (layout_.in_place && !layout_.pieces.empty()) return output_faults() + guards(whole_, "the buffer");
    const Pattern input(inputs_[static_cast<size_t>(rank_)], 0, input_.bytes);
    const std::string of_input = input.compare(*input_.buffer, input_.start, call_.dtype, "send");
    if (layout_.in_place) return of_input + guards(whole_, "the buffer");
    return output_faults() + of_input + guards(input_, "send") + guards(output_, "recv");
}

void Trial::verify() const {
    const std::string wrong = faults();
    if (!wrong.empty())
        FAIL(describe(call_), " (latest algorithm ", std::string(comm_get_algorithm(comm_)), "): ", wrong);
}

Bytes Trial::Area::contents() const {
    const auto all = buffer->read(start, bytes);
    return {all.begin(), all.end()};
}

}  // namespace conformance
