// Failures on their way to Python, where each status has a class in libcomm/_errors.py.
#pragma once

#include <comm/comm.h>
#include <fmt/core.h>
#include <nanobind/nanobind.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace comm_python {

namespace nb = nanobind;

// The library's text may quote a host name or a setting, which need not be UTF-8.
inline nb::str text_of(std::string_view text) {
    PyObject* const decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
    if (decoded == nullptr) throw nb::python_error();
    return nb::steal<nb::str>(decoded);
}

class Failure : public std::runtime_error {
public:
    Failure(comm_status_t status, const std::string& message) : runtime_error(message), status_(status) {}

    [[nodiscard]] nb::object to_python() const {
        return nb::module_::import_("libcomm._errors").attr("BY_STATUS")[nb::int_(int{status_})](text_of(what()));
    }

private:
    comm_status_t status_;
};

inline void check(comm_status_t status) {
    if (status != COMM_OK) throw Failure(status, comm_last_error());
}

template <class... Parts>
[[noreturn]] void refuse(fmt::format_string<Parts...> reason, Parts&&... parts) {
    throw Failure(COMM_ERR_ARGUMENT, fmt::format(reason, std::forward<Parts>(parts)...));
}

}  // namespace comm_python
