// How libcomm carries out an MPI operation on a datatype: with a kernel of its own, or through MPI_Reduce_local.
#pragma once

#include "datatype.hpp"

namespace comm::mpi {

class Reduction {
public:
    Reduction(Datatype datatype, Op op) : type_(&type_of(datatype)), handle_(op) {
        if (const Mpi::Operation* const known = pmpi.find_operation(op)) {
            op_ = known->op;
            dtype_ = type_->dtype;
            defined_ = (type_->defined & only(op_)) != 0;
            native_ = (type_->native & only(op_)) != 0;
            if (native_ && type_->with_padding) type_ = type_->with_padding.get();
            return;
        }
        defined_ = type_->size > 0 && op != Op{} && op != pmpi.op_null && op != pmpi.replace && op != pmpi.no_op;
    }

    // If not, it is an error or an extension, and the MPI beneath knows which.
    [[nodiscard]] bool defined() const { return defined_; }
    [[nodiscard]] bool native() const { return native_; }
    [[nodiscard]] const Type& type() const { return *type_; }

    // If it is native.
    [[nodiscard]] comm_dtype_t dtype() const { return dtype_; }
    [[nodiscard]] comm_op_t op() const { return op_; }

    // If it is not. It works on packed elements, so ranks agree however their datatypes lay them out.
    class Custom : public comm_reduction_t {
    public:
        Custom(const Type& type, Op op);
        Custom(const Custom&) = delete;

    private:
        void reduce(const std::byte* in, std::byte* inout, size_t count) const;

        const Type& type_;
        Op op_;
    };
    [[nodiscard]] Custom custom() const { return {*type_, handle_}; }

private:
    const Type* type_;
    Op handle_;
    comm_dtype_t dtype_ = COMM_UINT8;
    comm_op_t op_ = COMM_SUM;
    bool defined_ = false;
    bool native_ = false;
};

}  // namespace comm::mpi
