// libcomm._C, for the Python beside it.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "adapters/torch/backend.hpp"
#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"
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

c10::intrusive_ptr<Backend> meet(const Identity& identity, int rank, const py::function& allgather,
                                 std::optional<std::chrono::milliseconds> timeout) {
    PythonAllgather context{allgather, identity.global_ranks().size()};
    const comm_bootstrap_t bootstrap{rank, static_cast<int>(context.size), PythonAllgather::call, &context};
    try {
        const WithoutGil others_run;
        return c10::make_intrusive<Backend>(identity, bootstrap, timeout.value_or(c10d::kUnsetTimeout));
    } catch (const c10::Error&) {
        if (context.raised) std::rethrow_exception(context.raised);
        throw;
    }
}

}  // namespace
}  // namespace comm_torch

PYBIND11_MODULE(_C, module) {
    using namespace comm_torch;  // NOLINT(google-build-using-namespace)
    py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
        // PyTorch calls this on the ranks that a new group leaves out, which libcomm does not need.
        .def("perform_nocolor_split", [](Backend&, at::Device) {})
        .def("close", [](Backend& self, std::chrono::milliseconds patience) { self.group().close(patience); })
        .def("transport", [](Backend& self, int peer) { return self.group().transport(peer); })
        .def_property_readonly("destroyed", [](Backend& self) { return self.group().destroyed(); });
    py::class_<Identity>(module, "Identity")
        .def(py::init<std::string_view, std::string_view, std::vector<int>>())
        .def_property_readonly("size", [](const Identity& self) { return self.global_ranks().size(); })
        .def("translate", &Identity::translate);
    module.def("meet", meet);
    module.def("pool_bytes", pool_bytes);
}
