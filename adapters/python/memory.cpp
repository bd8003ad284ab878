// Pool memory, and the registration of the caller's own.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "adapters/python/array.hpp"
#include "adapters/python/bindings.hpp"

namespace comm_python {
namespace {

nb::ndarray<nb::array_api> allocate(const std::vector<size_t>& shape, const char* type_name, int device) {
    const nb::dlpack::dtype dtype = dlpack_type_named(type_name);
    size_t bytes = dtype.bits / 8U;
    for (const size_t length : shape) {
        if (__builtin_mul_overflow(bytes, length, &bytes))
            refuse("the shape is past the limit of {} bytes", COMM_MAX_BYTES);
    }
    void* memory = nullptr;
    // An empty array too needs an address.
    check(without_gil([&] { return comm_mem_alloc(std::max<size_t>(bytes, 1), device, &memory); }));
    const nb::capsule owner(memory, [](void* pointer) noexcept { comm_mem_free(pointer); });
    const int kind = device == COMM_HOST ? nb::device::cpu::value : nb::device::cuda::value;
    return {memory, shape.size(), shape.data(), owner, nullptr, dtype, kind, std::max(device, 0)};
}

class Registration {
public:
    explicit Registration(AnyArray array) {
        try {
            array_.emplace(array, legacy_stream);
        } catch (const Failure& failure) {
            refuse("array {}", failure.what());
        }
        check(without_gil([&] { return comm_mem_register(array_->data, array_->bytes()); }));
        registered_.reset(array_->data);
    }

    void close() {
        registered_.reset();
        array_.reset();
    }

private:
    std::optional<Array> array_;
    std::unique_ptr<void, comm_status_t (*)(void*)> registered_{nullptr, comm_mem_deregister};
};

}  // namespace

void bind_memory(nb::module_& module) {
    module.def("allocate", allocate,
               nb::sig("def allocate(shape: list[int], dtype: str, device: int, /) -> libcomm._types.PoolArray"));
    nb::class_<Registration>(module, "Registration", "Lets network cards reach an array until this is closed or gone.")
        .def(nb::init<AnyArray>(), nb::arg("array"))
        .def("close", &Registration::close)
        .def("__enter__", [](nb::handle_t<Registration> self) { return self; })
        .def("__exit__", [](Registration& self, const nb::args& /*exception*/) { self.close(); });
}

}  // namespace comm_python
