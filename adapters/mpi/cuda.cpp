#include "cuda.hpp"

#include <dlfcn.h>

#include <array>
#include <string>

#include "error.hpp"

namespace comm::mpi::cuda {
namespace {

void* driver() {
    static void* const library = dlopen("libcuda.so.1", RTLD_LAZY);
    return library;
}

template <class... Arguments>
int try_call(const char* function, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(driver(), function))(arguments...);
}

template <class... Arguments>
void call(const char* function, Arguments... arguments) {
    if (const int result = try_call(function, arguments...); result != 0) {
        throw Error(err_other, function + (" failed with CUDA error " + std::to_string(result)));
    }
}

// Makes a GPU's primary context current for a while: the calling thread may have none, or another GPU's.
class Current {
public:
    explicit Current(int ordinal) {
        void* context = nullptr;
        call("cuDeviceGet", &device_, ordinal);
        call("cuDevicePrimaryCtxRetain", &context, device_);
        call("cuCtxPushCurrent_v2", context);
    }
    Current(const Current&) = delete;
    ~Current() {
        void* context = nullptr;
        try_call("cuCtxPopCurrent_v2", &context);
        try_call("cuDevicePrimaryCtxRelease_v2", device_);
    }

private:
    int device_ = 0;
};

}  // namespace

bool installed() { return driver() != nullptr; }

Residence residence_of(const void* address) {
    constexpr int memory_type = 2;     // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    constexpr int device_ordinal = 9;  // CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    constexpr unsigned host = 1;       // CU_MEMORYTYPE_HOST
    static const auto get_attributes =
        reinterpret_cast<int (*)(unsigned, int*, void**, const void*)>(dlsym(driver(), "cuPointerGetAttributes"));
    unsigned type = 0;
    int device = 0;
    std::array attributes{memory_type, device_ordinal};
    std::array<void*, 2> answers{&type, &device};
    // It fails until the program has initialised CUDA.
    if (get_attributes(2, attributes.data(), answers.data(), address) != 0 || type == 0) return {};
    return type == host ? Residence{.pinned = true} : Residence{.device = device};
}

void copy_to_host(void* to, const void* from, size_t bytes, int device) {
    const Current current(device);
    call("cuMemcpyDtoH_v2", to, from, bytes);
}

void copy_to_gpu(void* to, const void* from, size_t bytes, int device) {
    const Current current(device);
    call("cuMemcpyHtoD_v2", to, from, bytes);
    call("cuStreamSynchronize", static_cast<void*>(nullptr));  // from pageable memory, the copy may still be under way
}

Stream::Stream(int device) {
    constexpr unsigned non_blocking = 1;  // CU_STREAM_NON_BLOCKING
    const Current current(device);
    call("cuStreamCreate", &handle_, non_blocking);
}

Stream::~Stream() { try_call("cuStreamDestroy_v2", handle_); }

}  // namespace comm::mpi::cuda
