#pragma once

#include "lib/api/handles.hpp"

namespace comm {

// A reduction that has a kernel.
struct BuiltIn {
    comm_dtype_t dtype;
    comm_op_t op;
};

// Checks a call's arguments as it fills the call in. Each fault throws COMM_ERR_ARGUMENT, naming the argument.
class CallBuilder {
public:
    CallBuilder(const Communicator& communicator, Call& call) : communicator_(communicator), call_(call) {}

    [[nodiscard]] size_t rank() const { return static_cast<size_t>(communicator_.rank()); }
    [[nodiscard]] size_t size() const { return static_cast<size_t>(communicator_.size()); }

    void type(comm_dtype_t dtype);
    void reduction(BuiltIn how);
    void reduction(const comm_reduction_t* custom);
    // Says whether it is this rank.
    bool root(int root, const char* name = "root");
    void tag(int tag) { call_.tag = tag; }
    // In place of `root`, for a receive.
    void source(int source, unsigned flags, comm_received_t* received);

    // After the type. Returns the count in bytes, of which the largest buffer holds `blocks`.
    size_t count(size_t count, const char* name, size_t blocks = 1);
    void input(const void* buffer, size_t bytes, const char* name = "send");
    void output(void* buffer, size_t bytes, const char* name = "recv");

    // After the buffers: the call runs on a copy of its input, as it is or multiplied by the weight.
    void copy_input();
    void weigh(const void* weight);

    // After the type. These take the place of `input` and `output`, and return this rank's block.
    Extent uneven_input(const void* buffer, const size_t* counts, const size_t* offsets);
    Extent uneven_output(void* buffer, const size_t* counts, const size_t* offsets);
    // The same for a buffer of one block, whose count other ranks need not share. They return its bytes.
    size_t own_input(const void* buffer, size_t count);
    size_t own_output(void* buffer, size_t count);
    // For an uneven call in which every rank passes the same counts.
    void agree_on_counts();

    // After both buffers: they must not overlap, unless the call is in place, with the smaller `offset` bytes into
    // the larger.
    void apart() const;
    void apart_or_in_place(size_t offset) const;

private:
    [[nodiscard]] size_t checked_bytes(size_t count, const char* name, size_t blocks) const;
    size_t extents(std::vector<Extent>& extents, const size_t* counts, const size_t* offsets, const char* side) const;

    const Communicator& communicator_;
    Call& call_;
    size_t element_ = 1;
};

}  // namespace comm
