#pragma once

#include <comm/comm.h>

#include <array>
#include <cstddef>
#include <string_view>

namespace comm {

struct TypeInfo {
    std::string_view name;
    size_t bytes;
    bool floating;
};

// In the order of comm_dtype_t.
constexpr std::array<TypeInfo, 15> type_table{{
    {"int8", 1, false},
    {"uint8", 1, false},
    {"int16", 2, false},
    {"uint16", 2, false},
    {"int32", 4, false},
    {"uint32", 4, false},
    {"int64", 8, false},
    {"uint64", 8, false},
    {"bool", 1, false},
    {"float16", 2, true},
    {"bfloat16", 2, true},
    {"float32", 4, true},
    {"float64", 8, true},
    {"float8_e4m3", 1, true},
    {"float8_e5m2", 1, true},
}};

// In the order of comm_op_t.
constexpr std::array<std::string_view, 8> op_names{"sum", "prod", "min", "max", "avg", "band", "bor", "bxor"};

constexpr bool is_valid(comm_dtype_t dtype) { return static_cast<size_t>(dtype) < type_table.size(); }
constexpr bool is_valid(comm_op_t op) { return static_cast<size_t>(op) < op_names.size(); }

constexpr size_t size_of(comm_dtype_t dtype) { return type_table[static_cast<size_t>(dtype)].bytes; }
constexpr bool is_floating(comm_dtype_t dtype) { return type_table[static_cast<size_t>(dtype)].floating; }
constexpr bool is_narrow(comm_dtype_t dtype) { return is_floating(dtype) && size_of(dtype) < 4; }
constexpr std::string_view name_of(comm_dtype_t dtype) { return type_table[static_cast<size_t>(dtype)].name; }
constexpr std::string_view name_of(comm_op_t op) { return op_names[static_cast<size_t>(op)]; }

}  // namespace comm
