// The parts of libcomm._core.
#pragma once

#include <nanobind/nanobind.h>

#include "adapters/python/handle.hpp"

namespace comm_python {

// Any object, which the stubs call `name`. The function checks it, so that it can say what is wrong, and so that a
// collective which it refuses still takes its place in the sequence.
template <nb::detail::descr name>
struct Unchecked : nb::handle {
    static constexpr auto Name = name;
    using handle::handle;
    Unchecked(nb::handle object) : handle(object) {}
    static bool check_(nb::handle /*object*/) { return true; }
};

using AnyArray = Unchecked<nb::detail::const_name("libcomm._types.Array")>;

void bind_calls(nb::class_<Member>& member);
void bind_lifetime(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_queries(nb::class_<Member>& member);

}  // namespace comm_python
