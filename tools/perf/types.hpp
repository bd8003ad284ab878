// Element types and operations. They are described afresh here, so that the check shares nothing with the library.
#pragma once

#include <comm/comm.h>

#include <array>
#include <cstddef>
#include <string_view>

namespace comm::perf {

enum class Kind { signed_integer, unsigned_integer, boolean, floating };

struct Type {
    std::string_view name;   // as nccl-tests prints it
    std::string_view alias;  // as libcomm does
    comm_dtype_t dtype;
    size_t bytes;
    Kind kind;
    int fraction_bits = 0;
};

inline constexpr std::array<Type, 15> types{{
    {"int8", "int8", COMM_INT8, 1, Kind::signed_integer},
    {"uint8", "uint8", COMM_UINT8, 1, Kind::unsigned_integer},
    {"int16", "int16", COMM_INT16, 2, Kind::signed_integer},
    {"uint16", "uint16", COMM_UINT16, 2, Kind::unsigned_integer},
    {"int32", "int32", COMM_INT32, 4, Kind::signed_integer},
    {"uint32", "uint32", COMM_UINT32, 4, Kind::unsigned_integer},
    {"int64", "int64", COMM_INT64, 8, Kind::signed_integer},
    {"uint64", "uint64", COMM_UINT64, 8, Kind::unsigned_integer},
    {"bool", "bool", COMM_BOOL, 1, Kind::boolean},
    {"half", "float16", COMM_FLOAT16, 2, Kind::floating, 10},
    {"bfloat16", "bfloat16", COMM_BFLOAT16, 2, Kind::floating, 7},
    {"float", "float32", COMM_FLOAT32, 4, Kind::floating, 23},
    {"double", "float64", COMM_FLOAT64, 8, Kind::floating, 52},
    {"f8e4m3", "float8_e4m3", COMM_FLOAT8_E4M3, 1, Kind::floating, 3},
    {"f8e5m2", "float8_e5m2", COMM_FLOAT8_E5M2, 1, Kind::floating, 2},
}};

struct Operation {
    std::string_view name;
    std::string_view alias;
    comm_op_t op;
    bool weighted = false;
};

inline constexpr std::array<Operation, 9> operations{{
    {"sum", "sum", COMM_SUM},
    {"prod", "product", COMM_PROD},
    {"min", "minimum", COMM_MIN},
    {"max", "maximum", COMM_MAX},
    {"avg", "average", COMM_AVG},
    {"band", "and", COMM_BAND},
    {"bor", "or", COMM_BOR},
    {"bxor", "xor", COMM_BXOR},
    {.name = "mulsum", .alias = "weighted", .op = COMM_SUM, .weighted = true},
}};

constexpr bool is_bitwise(comm_op_t op) { return op == COMM_BAND || op == COMM_BOR || op == COMM_BXOR; }

constexpr bool is_defined(const Operation& operation, const Type& type) {
    if (operation.weighted) return type.kind != Kind::boolean;
    return type.kind != Kind::floating || !is_bitwise(operation.op);
}

}  // namespace comm::perf
