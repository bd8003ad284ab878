// libcomm._C, for the Python beside it.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "adapters/torch/backend.hpp"
#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"
#include "adapters/torch/membership.hpp"
#include "adapters/torch/store.hpp"
#include "adapters/torch/tensor_pool.hpp"

namespace comm_torch {
namespace {

namespace py = pybind11;

// A Python function from this rank's bytes and a timeout to every rank's, as libcomm's bootstrap.
struct PythonAllgather {
    const py::function& function;
    size_t size;
    std::exception_ptr raised = nullptr;

    static comm_status_t call(void* context, const void* mine, void* all, size_t bytes, double timeout) {
        auto& self = *static_cast<PythonAllgather*>(context);
        try {
            const py::gil_scoped_acquire held;
            const auto gathered =
                self.function(py::bytes(static_cast<const char*>(mine), bytes), timeout).cast<std::string>();
            require(gathered.size() == bytes * self.size, "the ranks have different versions of libcomm");
            std::ranges::copy(gathered, static_cast<char*>(all));
            return COMM_OK;
        } catch (const std::exception&) {
            self.raised = std::current_exception();
            return COMM_ERR_SYSTEM;
        }
    }
};

void meet(Group& group, const py::function& allgather) {
    PythonAllgather context{allgather, group.identity().global_ranks().size()};
    try {
        const WithoutGil others_run;
        group.meet({group.rank(), group.identity().size(), PythonAllgather::call, &context});
    } catch (const c10::Error&) {
        if (context.raised) std::rethrow_exception(context.raised);
        throw;
    }
}

}  // namespace
}  // namespace comm_torch

PYBIND11_MODULE(_C, module) {
    using namespace comm_torch;  // NOLINT(google-build-using-namespace)
    py::class_<Identity>(module, "Identity")
        .def(py::init<std::string_view, std::string_view, std::vector<int>, bool>(), py::arg("group_name"),
             py::arg("description"), py::arg("global_ranks"), py::arg("is_global") = false)
        .def_property_readonly("size", &Identity::size)
        .def_property_readonly("global_ranks", &Identity::global_ranks)
        .def("translate", &Identity::translate);
    py::class_<Group, std::shared_ptr<Group>>(module, "Group")
        .def(py::init<const Identity&, int, std::chrono::milliseconds>())
        .def("meet", meet)
        .def("shrink", shrink)
        .def("grow", grow)
        .def("finish_collectives", [](Group& self) { self.finish_collectives(); })
        .def("revoke", &Group::revoke)
        .def("close", &Group::close, py::arg("patience") = py::none())
        .def("transport", &Group::transport)
        .def_property_readonly("identity", &Group::identity)
        .def_property_readonly("rank", &Group::rank)
        .def_property_readonly("parent_ranks", &Group::parent_ranks)
        .def_property_readonly("timeout", &Group::timeout)
        .def_property_readonly("broken", [](Group& self) { return self.status() != COMM_OK; })
        .def_property_readonly("ended", &Group::ended)
        .def_property_readonly("destroyed", &Group::destroyed);
    py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
        .def(py::init([](std::shared_ptr<Group> group) { return c10::make_intrusive<Backend>(std::move(group)); }))
        .def(py::init([](std::shared_ptr<Group> group, c10::intrusive_ptr<c10d::Store> store, std::string handle) {
            return c10::make_intrusive<Backend>(std::move(group),
                                                Backend::Reconfiguration{std::move(store), std::move(handle)});
        }))
        // PyTorch calls this on the ranks that a new group leaves out, which libcomm does not need.
        .def("perform_nocolor_split", [](Backend&, at::Device) {})
        .def_property_readonly("group", &Backend::group);
    module.def("join", join);
    module.def("never_redialling", never_redialling);
    module.def("pool_bytes", pool_bytes);
    module.attr("MAX_RANKS") = COMM_MAX_RANKS;
}
