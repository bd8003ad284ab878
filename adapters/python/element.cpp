#include "adapters/python/element.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "adapters/python/errors.hpp"

namespace comm_python {
namespace {

using DlpackCode = nb::dlpack::dtype_code;

struct KnownType {
    std::string_view name;
    comm_dtype_t dtype;
    size_t bytes;
    std::optional<DlpackCode> code;
    std::string_view format;  // as `plain_format` leaves it

    [[nodiscard]] nb::dlpack::dtype dlpack() const {
        return {static_cast<uint8_t>(*code), static_cast<uint8_t>(8 * bytes), 1};
    }
};

constexpr auto known_types = std::to_array<KnownType>({
    {"float32", COMM_FLOAT32, 4, DlpackCode::Float, "f"},
    {"float64", COMM_FLOAT64, 8, DlpackCode::Float, "d"},
    {"int8", COMM_INT8, 1, DlpackCode::Int, "i"},
    {"int16", COMM_INT16, 2, DlpackCode::Int, "i"},
    {"int32", COMM_INT32, 4, DlpackCode::Int, "i"},
    {"int64", COMM_INT64, 8, DlpackCode::Int, "i"},
    {"uint8", COMM_UINT8, 1, DlpackCode::UInt, "I"},
    {"uint16", COMM_UINT16, 2, DlpackCode::UInt, "I"},
    {"uint32", COMM_UINT32, 4, DlpackCode::UInt, "I"},
    {"uint64", COMM_UINT64, 8, DlpackCode::UInt, "I"},
    {"bool", COMM_BOOL, 1, DlpackCode::Bool, "?"},
    {"float16", COMM_FLOAT16, 2, DlpackCode::Float, "e"},
    {"bfloat16", COMM_BFLOAT16, 2, DlpackCode::Bfloat, ""},
    {"float8_e4m3fn", COMM_FLOAT8_E4M3, 1, DlpackCode::Float8_E4M3FN, ""},
    {"float8_e5m2", COMM_FLOAT8_E5M2, 1, DlpackCode::Float8_E5M2, ""},
    {"complex64", COMM_COMPLEX64, 8, DlpackCode::Complex, "Zf"},
    {"complex128", COMM_COMPLEX128, 16, DlpackCode::Complex, "Zd"},
    {"(int16, int32)", COMM_INT16_INDEX, 8, {}, "T{hxxi}"},
    {"(int32, int32)", COMM_INT32_INDEX, 8, {}, "T{ii}"},
    {"(int64, int32)", COMM_INT64_INDEX, 16, {}, "T{qi}"},
    {"(float32, int32)", COMM_FLOAT32_INDEX, 8, {}, "T{fi}"},
    {"(float64, int32)", COMM_FLOAT64_INDEX, 16, {}, "T{di}"},
});

template <class Matches>
Element element_where(size_t bytes, Matches matches) {
    const auto* const known =
        std::ranges::find_if(known_types, [&](const KnownType& type) { return type.bytes == bytes && matches(type); });
    return {known == known_types.end() ? std::nullopt : std::optional(known->dtype), bytes};
}

// Without the fields' names, the padding at the end or this machine's byte order, and with one spelling for each type.
std::string plain_format(std::string_view format) {
    constexpr std::string_view native_order = std::endian::native == std::endian::little ? "@=^<" : "@=^>!";
    std::string plain;
    bool in_name = false;
    for (const char letter : format) {
        in_name ^= letter == ':';
        if (in_name || letter == ':' || native_order.find(letter) != std::string_view::npos) continue;
        if (letter == '}') plain.erase(plain.find_last_not_of("0123456789x") + 1);
        plain += letter == 'l' ? 'q' : letter;
    }
    // A lone integer's width is told by its size.
    if (plain.size() == 1 && plain.find_first_of("bhqn") == 0) return "i";
    if (plain.size() == 1 && plain.find_first_of("BHLQNc") == 0) return "I";
    return plain;
}

}  // namespace

std::string Element::name() const {
    if (!dtype) return fmt::format("a type of {} bytes that libcomm does not know", bytes);
    return std::string(std::ranges::find(known_types, *dtype, &KnownType::dtype)->name);
}

Element Element::of_format(std::string_view format, size_t bytes) {
    const std::string plain = plain_format(format);
    if (plain.find('O') != std::string::npos) refuse("holds Python objects: pickle them, and send the bytes");
    return element_where(bytes, [&](const KnownType& type) { return !plain.empty() && type.format == plain; });
}

Element Element::of_name(std::string_view name, size_t bytes) {
    return element_where(bytes, [&](const KnownType& type) { return type.name == name; });
}

Element Element::of_dlpack(nb::dlpack::dtype dtype) {
    const size_t bits = size_t{dtype.bits} * dtype.lanes;
    if (bits % 8 != 0) refuse("has elements of {} bits: view it as uint8", bits);
    return element_where(bits / 8, [&](const KnownType& type) { return type.code && type.dlpack() == dtype; });
}

nb::dlpack::dtype dlpack_type_named(std::string_view name) {
    std::string names;
    for (const KnownType& type : known_types) {
        if (!type.code) continue;
        if (type.name == name) return type.dlpack();
        names += fmt::format("{}{}", names.empty() ? "" : ", ", type.name);
    }
    refuse("dtype is '{}': give one of {}", name, names);
}

}  // namespace comm_python
