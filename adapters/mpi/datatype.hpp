// What libcomm needs to know of an MPI datatype: where its bytes lie, and how it can be reduced.
#pragma once

#include "error.hpp"
#include "process.hpp"
#include "registry.hpp"

namespace comm::mpi {

// A set of comm_op_t.
using Operations = unsigned;
constexpr Operations only(comm_op_t op) { return 1U << op; }

struct Type {
    Datatype handle = {};
    size_t size = 0;  // of one element, as libcomm moves it
    Count extent = 0;
    Count true_start = 0;
    Count true_extent = 0;
    size_t most_contiguous = SIZE_MAX;  // so many elements are one run of bytes, in the order of the type map
    size_t most = SIZE_MAX;             // so many fit in a buffer of libcomm's
    size_t most_plain = 0;              // `most` if any number are contiguous from the start of the buffer
    bool derived = false;

    Operations defined = 0;  // by the MPI standard
    Operations native = 0;   // of those, the ones for which libcomm has a kernel
    comm_dtype_t dtype = COMM_UINT8;

    // libcomm reduces a value and its index with the padding that C gives them, while MPI leaves that out.
    std::unique_ptr<const Type> with_padding;
    size_t value_bytes = 0;  // only in that view
};

inline const Immortal<Registry<Datatype, const Type>> known_types;

[[gnu::cold]] const Type& learn_type(Datatype handle);

inline const Type& type_of(Datatype handle) {
    const Type* const known = known_types->find_fast(handle);
    return known != nullptr ? *known : learn_type(handle);
}

// Keeps a derived datatype for an operation that outlasts its call, since the program may free it meanwhile.
class TypeCopy {
public:
    explicit TypeCopy(Datatype original) { check(pmpi.Type_dup(original, &handle_)); }
    TypeCopy(const TypeCopy&) = delete;
    ~TypeCopy() { pmpi.Type_free(&handle_); }
    [[nodiscard]] Datatype handle() const { return handle_; }

private:
    Datatype handle_ = {};
};

}  // namespace comm::mpi
