#include "adapters/python/array.hpp"

#include "adapters/python/errors.hpp"

namespace comm_python {
namespace {

bool try_buffer(nb::handle object, Py_buffer& buffer, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &buffer, flags) == 0) return true;
    PyErr_Clear();
    return false;
}

// For the types that NumPy gives a buffer but no format: dates, and those of ml_dtypes.
Element element_of_dtype(nb::handle dtype, size_t bytes) {
    if (nb::bool_(nb::getattr(dtype, "hasobject", nb::none()))) return Element::of_format("O", bytes);
    return Element::of_name(nb::str(dtype).c_str(), bytes);
}

nb::object capsule_of(nb::handle object, nb::handle stream) {
    const nb::object make = object.attr("__dlpack__");
    try {
        // Only from version 1 on does a capsule say whether it may be written.
        return make(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(1, 1));
    } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_TypeError)) throw;
    }
    return make(nb::arg("stream") = stream);
}

bool is_contiguous(const nb::ndarray<nb::ro>& tensor) {
    size_t step = 1;
    for (size_t axis = tensor.ndim(); axis-- > 0; step *= tensor.shape(axis)) {
        if (tensor.shape(axis) > 1 && std::cmp_not_equal(tensor.stride(axis), step)) return tensor.size() == 0;
    }
    return true;
}

}  // namespace

Array::Array(nb::handle object, uintptr_t stream) {
    const bool has_buffer = PyObject_CheckBuffer(object.ptr()) != 0 &&
                            (try_buffer(object, buffer_, PyBUF_RECORDS_RO) ||
                             (nb::hasattr(object, "dtype") && try_buffer(object, buffer_, PyBUF_STRIDED_RO)));
    if (!has_buffer && !nb::hasattr(object, "__dlpack__"))
        refuse("is a {}, which has neither a buffer nor __dlpack__", nb::inst_name(object).c_str());
    if (!(has_buffer ? take_buffer(object) : take_dlpack(object, stream)))
        refuse("is not contiguous in C's order: pass a copy that is");
    if (element.bytes == 0) refuse("has elements of no size");
    if (!has_buffer && nb::hasattr(object, "untyped_storage")) take_torch_storage(object);
}

// PyTorch's capsule holds the tensor, whose storage `tensor.data = other` would free, and is given out unchecked.
void Array::take_torch_storage(nb::handle tensor) {
    if (nb::cast<bool>(tensor.attr("is_neg")())) refuse("is a negated view: pass its resolve_neg()");
    storage_ = tensor.attr("untyped_storage")();
    const size_t end = nb::cast<size_t>(tensor.attr("storage_offset")()) * element.bytes + bytes();
    if (count > 0 && end > nb::cast<size_t>(storage_.attr("nbytes")())) refuse("is larger than its storage");
}

bool Array::take_buffer(nb::handle object) {
    const auto bytes = static_cast<size_t>(buffer_.itemsize);
    element = buffer_.format == nullptr ? element_of_dtype(nb::getattr(object, "dtype", nb::str("uint8")), bytes)
                                        : Element::of_format(buffer_.format, bytes);
    data = buffer_.buf;
    count = bytes == 0 ? 0 : static_cast<size_t>(buffer_.len) / bytes;
    writable = buffer_.readonly == 0;
    return PyBuffer_IsContiguous(&buffer_, 'C') != 0;
}

bool Array::take_dlpack(nb::handle object, uintptr_t stream) {
    namespace device = nb::device;
    const nb::object place = object.attr("__dlpack_device__")();
    const int kind = nb::cast<int>(place[0]);
    if (kind == device::cuda::value || kind == device::cuda_managed::value) {
        gpu = nb::cast<int>(place[1]);
    } else if (kind != device::cpu::value && kind != device::cuda_host::value) {
        refuse("is on a device of DLPack's type {}, and libcomm reaches only host and CUDA memory", kind);
    }
    const nb::object capsule = capsule_of(object, gpu ? nb::cast(stream) : nb::none());
    nb::ndarray<> for_writing;
    writable = nb::try_cast(capsule, for_writing, /*convert=*/false);
    if (writable) {
        tensor_ = nb::ndarray<nb::ro>(for_writing);
    } else if (!nb::try_cast(capsule, tensor_, /*convert=*/false)) {
        refuse("has a __dlpack__ that gives no tensor");
    }
    element = Element::of_dlpack(tensor_.dtype());
    data = const_cast<void*>(tensor_.data());
    count = tensor_.size();
    return is_contiguous(tensor_);
}

}  // namespace comm_python
