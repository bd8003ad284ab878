// libcomm._core, for the Python beside it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include "adapters/python/bindings.hpp"
#include "adapters/python/request.hpp"

namespace comm_python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*context*/) {
    try {
        std::rethrow_exception(thrown);
    } catch (const Failure& failure) {
        const nb::object error = failure.to_python();
        PyErr_SetObject(error.type().ptr(), error.ptr());
    }
}

void bind_requests(nb::module_& module) {
    nb::class_<Request>(module, "Request", "The calls of a group. They go on whether or not this is kept.")
        .def("wait", &Request::wait, nb::arg("timeout").none() = nb::none(),
             "Says whether the calls were done within `timeout` seconds, and raises their failure.")
        .def(
            "test", [](Request& self) { return self.wait(0); }, "As wait(0).")
        .def("on_done", &Request::on_done,
             nb::sig("def on_done(self, callback: collections.abc.Callable[[libcomm._errors.Error | None], object], /)"
                     " -> None"),
             "Calls `callback` with the calls' error or None: on a thread of the library, or here if they are done.")
        .def("_run", &Request::run)
        .def("_begin", &Request::begin)
        .def("_drop", &Request::drop)
        .def("_discard", [](Request& self) { self.take(); });
    module.def("new_request", [] { return std::make_shared<Request>(); });
    module.def("open_request", [] { return Request::open() ? Request::open()->shared_from_this() : nullptr; });
    module.attr("_open") = Request::open_variable();

    nb::class_<Persistent>(module, "Persistent", "Recorded calls, which work on what their arrays hold at each start.")
        .def(
            "run", [](Persistent& self) { self.start(true); }, "Makes the calls, and waits for them.")
        .def(
            "start", [](Persistent& self) { return self.start(false); }, "Begins the calls.")
        .def("_record", &Persistent::record);
    module.def("new_persistent", [] { return std::make_shared<Persistent>(); });

    nb::class_<Received>(module, "Received", "What a receive has matched, once it is done.")
        .def_prop_ro("source", [](const Received& self) { return self.matched.source; })
        .def_prop_ro("nbytes", [](const Received& self) { return self.matched.bytes; })
        .def_prop_ro(
            "count", [](const Received& self) { return self.matched.bytes / self.element_bytes; },
            "In whole elements of the buffer.");
}

}  // namespace
}  // namespace comm_python

NB_MODULE(_core, module) {
    using namespace comm_python;   // NOLINT(google-build-using-namespace)
    nb::set_leak_warnings(false);  // daemon threads and calls in flight keep objects to the end
    nb::register_exception_translator(translate);
    bind_lifetime(module);
    bind_requests(module);
    bind_memory(module);
    nb::class_<Member> member(module, "Member", "A rank's calls on a communicator, and its queries.");
    member.def(nb::init<std::shared_ptr<Handle>>());
    bind_calls(member);
    bind_queries(member);
}
