// A caller's array, by the buffer protocol or DLPack. Its memory is not freed while this lives.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "adapters/python/element.hpp"

namespace comm_python {

// CUDA's handle of its legacy default stream, and DLPack's name for it.
constexpr uintptr_t legacy_stream = 1;

class Array {
public:
    // What makes an array on a GPU has `stream` wait for its pending work. A refusal's message lacks its subject.
    Array(nanobind::handle object, uintptr_t stream);
    // A Py_buffer may point into itself.
    Array(const Array&) = delete;
    Array& operator=(const Array&) = delete;

    void* data = nullptr;
    size_t count = 0;
    Element element;
    bool writable = false;
    std::optional<int> gpu;

    [[nodiscard]] size_t bytes() const { return count * element.bytes; }

private:
    // These say whether the array is contiguous.
    bool take_buffer(nanobind::handle object);
    bool take_dlpack(nanobind::handle object, uintptr_t stream);
    void take_torch_storage(nanobind::handle tensor);

    Py_buffer buffer_{};
    std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release_{&buffer_, PyBuffer_Release};
    nanobind::ndarray<nanobind::ro> tensor_;
    nanobind::object storage_;
};

}  // namespace comm_python
