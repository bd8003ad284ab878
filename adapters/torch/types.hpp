// PyTorch's element types and reductions, as libcomm's.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "adapters/torch/errors.hpp"

namespace comm_torch {

// One element of a tensor, as `count` of libcomm's.
struct Element {
    comm_dtype_t dtype;
    size_t count = 1;
};

inline std::optional<Element> arithmetic_element(at::ScalarType type) {
    switch (type) {
    case at::kChar: return Element{COMM_INT8};
    case at::kByte: return Element{COMM_UINT8};
    case at::kShort: return Element{COMM_INT16};
    case at::kUInt16: return Element{COMM_UINT16};
    case at::kInt: return Element{COMM_INT32};
    case at::kUInt32: return Element{COMM_UINT32};
    case at::kLong: return Element{COMM_INT64};
    case at::kUInt64: return Element{COMM_UINT64};
    case at::kBool: return Element{COMM_BOOL};
    case at::kHalf: return Element{COMM_FLOAT16};
    case at::kBFloat16: return Element{COMM_BFLOAT16};
    case at::kFloat: return Element{COMM_FLOAT32};
    case at::kDouble: return Element{COMM_FLOAT64};
    case at::kFloat8_e4m3fn: return Element{COMM_FLOAT8_E4M3};
    case at::kFloat8_e5m2: return Element{COMM_FLOAT8_E5M2};
    case at::kComplexHalf: return Element{COMM_FLOAT16, 2};
    case at::kComplexFloat: return Element{COMM_FLOAT32, 2};
    case at::kComplexDouble: return Element{COMM_FLOAT64, 2};
    default: return std::nullopt;
    }
}

// Any type can be moved, as bytes if need be.
inline Element element_of(at::ScalarType type) {
    return arithmetic_element(type).value_or(Element{COMM_UINT8, c10::elementSize(type)});
}

// PREMUL_SUM is a sum of what `scaled` returns.
inline comm_op_t op_of(const c10d::ReduceOp& op, at::ScalarType type) {
    using Op = c10d::ReduceOp;
    require(arithmetic_element(type).has_value(), "tensors of type ", type, " cannot be reduced");
    require(!c10::isComplexType(type) || op.op_ == Op::SUM || op.op_ == Op::AVG || op.op_ == Op::PREMUL_SUM,
            "complex tensors can only be summed or averaged");
    switch (op.op_) {
    case Op::SUM:
    case Op::PREMUL_SUM: return COMM_SUM;
    case Op::AVG: return COMM_AVG;
    case Op::PRODUCT: return COMM_PROD;
    case Op::MIN: return COMM_MIN;
    case Op::MAX: return COMM_MAX;
    case Op::BAND: return COMM_BAND;
    case Op::BOR: return COMM_BOR;
    case Op::BXOR: return COMM_BXOR;
    default: throw error("reduction ", static_cast<int>(op.op_), " is not supported");
    }
}

// What this rank contributes to a reduction.
inline at::Tensor scaled(const at::Tensor& tensor, const c10d::ReduceOp& op) {
    if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return tensor;
    const auto* const factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
    require(factor != nullptr, "PREMUL_SUM needs a factor");
    require(tensor.is_floating_point() || tensor.is_complex(), "PREMUL_SUM needs a floating-point tensor");
    if (!factor->tensor_factor.defined()) return tensor.mul(factor->double_factor);
    return tensor.mul(factor->tensor_factor.reshape({})).to(tensor.scalar_type());
}

}  // namespace comm_torch
