// The type of an array's elements, from each of the ways in which Python describes one.
#pragma once

#include <comm/comm.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace comm_python {

struct Element {
    // Nothing for a type that libcomm does not know. It is moved as bytes, and only a function can reduce it.
    std::optional<comm_dtype_t> dtype;
    size_t bytes = 1;

    bool operator==(const Element&) const = default;
    [[nodiscard]] std::string name() const;

    // `format` has the syntax of the buffer protocol.
    static Element of_format(std::string_view format, size_t bytes);
    static Element of_name(std::string_view name, size_t bytes);
    static Element of_dlpack(nanobind::dlpack::dtype dtype);
};

nanobind::dlpack::dtype dlpack_type_named(std::string_view name);

}  // namespace comm_python
