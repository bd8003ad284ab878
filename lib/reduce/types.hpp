#pragma once

#include <comm/comm.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace comm {

// A complex number, or a value with its index, is made of two scalars.
enum class TypeClass : uint8_t { integer, floating, complex, indexed };

struct TypeInfo {
    std::string_view name;
    size_t bytes;
    TypeClass type_class;
};

// In the order of comm_dtype_t.
constexpr std::array<TypeInfo, 22> type_table{{
    {"int8", 1, TypeClass::integer},          {"uint8", 1, TypeClass::integer},
    {"int16", 2, TypeClass::integer},         {"uint16", 2, TypeClass::integer},
    {"int32", 4, TypeClass::integer},         {"uint32", 4, TypeClass::integer},
    {"int64", 8, TypeClass::integer},         {"uint64", 8, TypeClass::integer},
    {"bool", 1, TypeClass::integer},          {"float16", 2, TypeClass::floating},
    {"bfloat16", 2, TypeClass::floating},     {"float32", 4, TypeClass::floating},
    {"float64", 8, TypeClass::floating},      {"float8_e4m3", 1, TypeClass::floating},
    {"float8_e5m2", 1, TypeClass::floating},  {"complex64", 8, TypeClass::complex},
    {"complex128", 16, TypeClass::complex},   {"int16_index", 8, TypeClass::indexed},
    {"int32_index", 8, TypeClass::indexed},   {"int64_index", 16, TypeClass::indexed},
    {"float32_index", 8, TypeClass::indexed}, {"float64_index", 16, TypeClass::indexed},
}};

// In the order of comm_op_t.
constexpr std::array<std::string_view, 13> op_names{"sum",  "prod", "min", "max",  "avg",    "band",  "bor",
                                                    "bxor", "land", "lor", "lxor", "minloc", "maxloc"};

constexpr bool is_valid(comm_dtype_t dtype) { return static_cast<size_t>(dtype) < type_table.size(); }
constexpr bool is_valid(comm_op_t op) { return static_cast<size_t>(op) < op_names.size(); }

constexpr size_t size_of(comm_dtype_t dtype) { return type_table[static_cast<size_t>(dtype)].bytes; }
constexpr TypeClass class_of(comm_dtype_t dtype) { return type_table[static_cast<size_t>(dtype)].type_class; }
constexpr bool is_floating(comm_dtype_t dtype) { return class_of(dtype) == TypeClass::floating; }
constexpr bool is_scalar(comm_dtype_t dtype) { return class_of(dtype) == TypeClass::integer || is_floating(dtype); }
constexpr bool is_narrow(comm_dtype_t dtype) { return is_floating(dtype) && size_of(dtype) < 4; }
constexpr std::string_view name_of(comm_dtype_t dtype) { return type_table[static_cast<size_t>(dtype)].name; }
constexpr std::string_view name_of(comm_op_t op) { return op_names[static_cast<size_t>(op)]; }

}  // namespace comm
