// GPU memory is a memory file, mapped twice: without rights at the address that the program sees, so that the host
// faults if it touches it, and again where only the stand-in looks.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <string>

#include "tests/gpu/driver/standin.hpp"

namespace standin {
namespace {

enum class Kind { gpu, imported, pinned, reserved };

constexpr size_t granularity = size_t{2} << 20;

struct Allocation {
    Kind kind;
    const Gpu* gpu;
    size_t bytes;
    std::byte* alias;
    int file;
};
using Allocations = std::map<CUdeviceptr, Allocation>;

struct Handle {
    pid_t process;
    int file;
    size_t bytes;
};

Allocations& allocations() {
    static auto& all = *new Allocations;
    return all;
}

std::map<int, CUdeviceptr>& dmabufs() {
    static auto& all = *new std::map<int, CUdeviceptr>;
    return all;
}

size_t page() { return static_cast<size_t>(getpagesize()); }
CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }  // NOLINT(*-no-int-to-ptr)

std::byte* map(size_t bytes, int protection, int file) {
    void* const mapped = mmap(nullptr, bytes, protection, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
    require(mapped != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    return static_cast<std::byte*>(mapped);
}

int make_file(size_t bytes) {
    const int file = memfd_create("stand-in gpu", MFD_CLOEXEC);
    require(file >= 0 && ftruncate(file, static_cast<off_t>(bytes)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
    return file;
}

CUdeviceptr add(Kind kind, const Gpu& gpu, size_t bytes, int file) {
    std::byte* const alias = map(bytes, PROT_READ | PROT_WRITE, file);
    // New memory holds anything.
    if (kind != Kind::imported) std::memset(alias, 0xcd, std::min(bytes, page()));
    const CUdeviceptr address = address_of(kind == Kind::pinned ? alias : map(bytes, PROT_NONE, -1));
    allocations().emplace(address, Allocation{kind, &gpu, bytes, alias, file});
    return address;
}

CUresult remove(const char* function, Kind kind, CUdeviceptr address) {
    return call_on_gpu(function, [&](Gpu& gpu, Lock& held) {
        refuse_during_capture(gpu);
        synchronize(held, gpu);
        const auto found = allocations().find(address);
        require(found != allocations().end() && found->second.kind == kind);
        munmap(found->second.alias, found->second.bytes);
        if (kind != Kind::pinned) {
            munmap(pointer_to(address), found->second.bytes);
            close(found->second.file);
        }
        allocations().erase(found);
    });
}

const Allocations::value_type* holding(CUdeviceptr address, size_t bytes) {
    const auto next = allocations().upper_bound(address);
    if (next == allocations().begin()) return nullptr;
    const auto& found = *std::prev(next);
    return address + bytes <= found.first + found.second.bytes ? &found : nullptr;
}

std::byte* reach(const Gpu& gpu, CUdeviceptr address, size_t bytes) {
    std::byte* const alias = alias_of(&gpu, address, bytes);
    require(alias != nullptr || bytes == 0);
    return alias;
}

// Without a stream it waits, as the functions without one do.
void transfer(Gpu& gpu, Lock& held, const CUstream* stream, std::function<void()> work) {
    if (stream != nullptr) {
        submit(stream_of(gpu, *stream), {.run = std::move(work)});
        return;
    }
    if (gpu.unfinished > 0) await(held, submit(gpu.legacy, {}));
    work();
}

// The part of a reservation at that address, as the stand-in sees it.
std::byte* reserved(CUdeviceptr address, size_t bytes) {
    const auto* const found = holding(address, bytes);
    require(found != nullptr && found->second.kind == Kind::reserved && address % granularity == 0 &&
            bytes % granularity == 0);
    return found->second.alias + (address - found->first);
}

// Either end is an address on the GPU, or else a pointer of the host.
template <class To, class From>
CUresult copy(const char* function, To to, From from, size_t bytes, const CUstream* stream) {
    return call_on_gpu(function, [&](Gpu& gpu, Lock& held) {
        const auto locate = [&](auto end) {
            if constexpr (std::is_pointer_v<decltype(end)>) {
                return end;
            } else {
                return reach(gpu, end, bytes);
            }
        };
        transfer(gpu, held, stream, [target = locate(to), source = locate(from), bytes] {
            if (bytes > 0) std::memcpy(target, source, bytes);
        });
    });
}

CUresult fill(const char* function, CUdeviceptr to, unsigned char value, size_t bytes, const CUstream* stream) {
    return call_on_gpu(function, [&](Gpu& gpu, Lock& held) {
        transfer(gpu, held, stream, [=, target = reach(gpu, to, bytes)] {
            // Giving whole pages back clears them, and costs no memory.
            const bool by_pages = value == 0 && address_of(target) % page() == 0 && bytes >= granularity;
            const size_t cleared =
                by_pages && madvise(target, bytes / page() * page(), MADV_REMOVE) == 0 ? bytes / page() * page() : 0;
            std::fill_n(target + cleared, bytes - cleared, std::byte{value});
        });
    });
}

}  // namespace

Range range_of(const Gpu* gpu, CUdeviceptr address) {
    const auto* const found = holding(address, 0);
    if (found == nullptr) return {};
    const Allocation& memory = found->second;
    const bool reached =
        gpu == nullptr || memory.kind == Kind::pinned || memory.gpu == gpu || gpu->peers.contains(memory.gpu);
    return reached ? Range{found->first, memory.bytes, memory.alias} : Range{};
}

std::byte* alias_of(const Gpu* gpu, CUdeviceptr address, size_t bytes) {
    const Range range = range_of(gpu, address);
    return range.alias != nullptr && address + bytes <= range.start + range.bytes
               ? range.alias + (address - range.start)
               : nullptr;
}

bool is_on_gpu(CUdeviceptr address) {
    const auto* const found = holding(address, 1);
    return found != nullptr && found->second.kind != Kind::pinned;
}

CUdeviceptr start_of_dmabuf(int descriptor) { return fcntl(descriptor, F_GETFD) < 0 ? 0 : dmabufs()[descriptor]; }

}  // namespace standin

using namespace standin;

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock& held) {
        refuse_during_capture(gpu);
        require(bytes > 0);
        require(bytes <= size_t{16} << 30, CUDA_ERROR_OUT_OF_MEMORY);
        synchronize(held, gpu);
        *address = add(Kind::gpu, gpu, bytes, make_file(bytes));
    });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock& held) {
        refuse_during_capture(gpu);
        synchronize(held, gpu);
        *pointer = pointer_to(add(Kind::pinned, gpu, bytes, -1));
    });
}

CUresult cuMemFree(CUdeviceptr address) { return remove(__func__, Kind::gpu, address); }
CUresult cuMemFreeHost(void* pointer) { return remove(__func__, Kind::pinned, address_of(pointer)); }
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return remove(__func__, Kind::imported, address); }

// Virtual memory, as PyTorch's expandable segments use it. It has no IPC handle, and a kernel faults where nothing is
// mapped or no access is set.

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
    return call(__func__, [&](Lock&) { *bytes = granularity; });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/, CUdeviceptr /*hint*/,
                             unsigned long long flags) {
    return call_on_gpu(__func__, [&](const Gpu& gpu, Lock&) {
        require(flags == 0 && bytes > 0 && bytes % granularity == 0);
        *address = (address_of(map(bytes + granularity, PROT_NONE, -1)) + granularity - 1) / granularity * granularity;
        allocations().emplace(*address, Allocation{Kind::reserved, &gpu, bytes, map(bytes, PROT_NONE, -1), -1});
    });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
    return call(__func__, [&](Lock&) {
        require(flags == 0 && bytes > 0 && bytes % granularity == 0 &&
                properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
        *handle = static_cast<CUmemGenericAllocationHandle>(make_file(bytes));
    });
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    return call(__func__, [&](Lock&) {
        require(flags == 0 && offset == 0);
        require(mmap(reserved(address, bytes), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, static_cast<int>(handle), 0) !=
                MAP_FAILED);
    });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access, size_t count) {
    return call(__func__, [&](Lock&) {
        require(count == 1 && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        require(mprotect(reserved(address, bytes), bytes, PROT_READ | PROT_WRITE) == 0);
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return call(__func__, [&](Lock&) { require(close(static_cast<int>(handle)) == 0); });
}

// It only forgets the context's memory, so that a kernel dies if it touches that.
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    return call(__func__, [&](Lock& held) {
        Gpu& gpu = gpu_of(device);
        synchronize(held, gpu);
        std::erase_if(allocations(), [&](const auto& allocation) { return allocation.second.gpu == &gpu; });
        ++gpu.resets;
    });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
    return call_on_gpu(__func__, [&](Gpu&, Lock&) {
        const auto found = allocations().find(address);
        require(found != allocations().end() && found->second.kind == Kind::gpu);
        const Handle contents{getpid(), found->second.file, found->second.bytes};
        std::memcpy(handle, &contents, sizeof contents);
    });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
    return call_on_gpu(__func__, [&](const Gpu& gpu, Lock&) {
        require(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        Handle contents{};
        std::memcpy(&contents, &handle, sizeof contents);
        require(contents.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
        const std::string path = "/proc/" + std::to_string(contents.process) + "/fd/" + std::to_string(contents.file);
        const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
        require(file >= 0, CUDA_ERROR_INVALID_HANDLE);
        *address = add(Kind::imported, gpu, contents.bytes, file);
        if (fails("peer_reads")) allocations().at(*address).alias = map(contents.bytes, PROT_READ, -1);
    });
}

CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr address, size_t bytes, CUmemRangeHandleType type,
                                       unsigned long long flags) {
    return call_on_gpu(__func__, [&](Gpu&, Lock&) {
        require(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags == 0);
        require(address % page() == 0 && bytes % page() == 0 && bytes > 0);
        const auto* const found = holding(address, bytes - page() + 1);
        require(found != nullptr && found->second.kind == Kind::gpu);
        const int exported = fcntl(found->second.file, F_DUPFD, 0);
        require(exported >= 0, CUDA_ERROR_OPERATING_SYSTEM);
        dmabufs()[exported] = address;
        *static_cast<int*>(handle) = exported;
    });
}

// NOLINTNEXTLINE(readability-non-const-parameter): as cuda.h has it
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers, CUdeviceptr address) {
    return call(__func__, [&](Lock&) {
        const auto* const found = holding(address, 1);
        for (unsigned i = 0; i < count; ++i) {
            const auto answer = [&](auto value) { *static_cast<decltype(value)*>(answers[i]) = value; };
            const unsigned type = is_on_gpu(address) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
            switch (attributes[i]) {
            case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: answer(found != nullptr ? type : 0); break;
            case CU_POINTER_ATTRIBUTE_IS_MANAGED: answer(false); break;
            case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: answer(found != nullptr ? found->second.gpu->ordinal : -2); break;
            case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: answer(found != nullptr ? address : 0); break;
            default: require(false);
            }
        }
    });
}

CUresult cuPointerSetAttribute(const void* /*value*/, CUpointer_attribute attribute, CUdeviceptr address) {
    return call(__func__, [&](Lock&) {
        require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && is_on_gpu(address));
        require(holding(address, 1)->second.kind != Kind::reserved, CUDA_ERROR_NOT_SUPPORTED);
    });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
    return copy(__func__, to, from, bytes, nullptr);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) { return copy(__func__, to, from, bytes, nullptr); }
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return copy(__func__, to, from, bytes, nullptr);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    return copy(__func__, to, from, bytes, &stream);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return copy(__func__, to, from, bytes, &stream);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return copy(__func__, to, from, bytes, &stream);
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes) {
    return fill(__func__, to, value, bytes, nullptr);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return fill(__func__, to, value, bytes, &stream);
}
