// One call with its checked arguments, and all that must outlive it.
#pragma once

#include <comm/comm.h>

#include <memory>
#include <optional>
#include <vector>

#include "adapters/python/array.hpp"
#include "adapters/python/handle.hpp"

namespace comm_python {

struct Received {
    comm_received_t matched;
    size_t element_bytes;
};

// The uneven blocks of a buffer, one for each rank.
struct Blocks {
    std::vector<size_t> counts;
    std::vector<size_t> offsets;
};

class Call {
public:
    enum class Kind { collective, message };
    // It runs without the GIL, in a group of the library's.
    using Submit = comm_status_t (*)(const Call&);

    Call(std::shared_ptr<Handle> on, Kind of) : handle(std::move(on)), kind(of), comm(handle->comm) {}

    const std::shared_ptr<Handle> handle;
    const Kind kind;
    Submit submit = nullptr;

    // The arguments of the C function.
    comm_t comm;
    void* send = nullptr;
    void* recv = nullptr;
    size_t count = 0;
    Blocks send_blocks;
    Blocks recv_blocks;
    comm_dtype_t dtype = COMM_UINT8;
    comm_op_t op = COMM_SUM;
    const comm_reduction_t* reduction = nullptr;
    const void* weight = nullptr;
    int peer = 0;  // or the root
    int tag = 0;
    unsigned flags = 0;
    std::shared_ptr<Received> received;
    void* stream = nullptr;  // null for a call that the host waits for

    // These fill in the arguments, and refuse what does not fit. The stream comes first, and `finish` last.
    void take_stream(nb::handle given);
    // Each gives its array's number of elements.
    size_t take_send(nb::handle array, const char* name = "send");
    size_t take_recv(nb::handle array, const char* name = "recv");
    // For a call whose two buffers have one length. It is in place if `output` is None.
    void take_both(nb::handle input, nb::handle output);
    // The same for a broadcast's root, whose one array may be read-only.
    void take_source(nb::handle input, nb::handle output);
    [[nodiscard]] Blocks take_blocks(nb::handle counts, nb::handle offsets, size_t elements, const char* side) const;
    void take_op(nb::handle given);
    void take_weight(nb::handle given);
    void finish();

    [[nodiscard]] size_t element_bytes() const { return element_->bytes; }

private:
    Array& take(std::optional<Array>& place, nb::handle array, const char* name);
    static int combine(void* context, const void* in, void* inout, size_t count);

    std::optional<Array> send_array_;
    std::optional<Array> recv_array_;
    std::optional<Array> weight_array_;
    nb::handle first_array_;  // until `finish`
    std::optional<Element> element_;
    uintptr_t stream_ = legacy_stream;
    std::vector<std::byte> scratch_;
    nb::object function_;
    comm_reduction_t custom_{};
};

}  // namespace comm_python
