// Streams, events and green contexts.
#include <algorithm>

#include "tests/gpu/driver/standin.hpp"

namespace standin {
namespace {

// The manual forbids these on a stream that is being captured.
CUstream_st& uncaptured(CUstream_st& stream) {
    if (stream.capture != nullptr) stream.capture->spoilt = true;
    require(stream.capture == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return stream;
}

}  // namespace

CUstream_st& stream_of(Gpu& gpu, CUstream handle) {
    const CUgreenCtx_st* const green = current_green();
    if (handle == nullptr || handle == CU_STREAM_LEGACY) return green != nullptr ? *green->default_stream : gpu.legacy;
    if (handle != CU_STREAM_PER_THREAD) return *handle;
    require(green == nullptr, CUDA_ERROR_INVALID_HANDLE);
    thread_local std::list<CUstream> of_thread;
    if (const auto own = std::ranges::find(of_thread, &gpu, &CUstream_st::gpu); own != of_thread.end()) return **own;
    return *of_thread.emplace_back(*gpu.streams.insert(new CUstream_st{&gpu}).first);
}

void refuse_implicit_capture(const CUstream_st& stream) {
    for (const CUstream_st* const other : stream.gpu->streams) {
        require(&stream != &stream.gpu->legacy || !other->blocking || other->capture == nullptr,
                CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
}

Mark submit(CUstream_st& stream, Work work) {
    refuse_implicit_capture(stream);
    if (stream.capture != nullptr) {
        capture(stream, {.work = std::move(work)});
        return nullptr;
    }
    Gpu& gpu = *stream.gpu;
    work.after.push_back(stream.last);
    if (stream.blocking) work.after.push_back(gpu.legacy.last);
    for (const CUstream_st* const other : gpu.streams) {
        if (&stream == &gpu.legacy && other->blocking) work.after.push_back(other->last);
    }
    return stream.last = enqueue(gpu, std::move(work));
}

}  // namespace standin

using namespace standin;

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        *stream = *gpu.streams.insert(new CUstream_st{&gpu, (flags & CU_STREAM_NON_BLOCKING) == 0}).first;
    });
}

CUresult cuStreamDestroy(CUstream stream) {
    return call(__func__, [&](Lock&) {
        stream->gpu->streams.erase(stream);
        delete stream;
    });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        const CUstream_st& stream = stream_of(gpu, handle);
        require(stream.green == nullptr, CUDA_ERROR_NOT_SUPPORTED);  // as before CUDA 13
        *context = stream.gpu;
    });
}

CUresult cuStreamQuery(CUstream stream) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        require(is_done(uncaptured(stream_of(gpu, stream)).last), CUDA_ERROR_NOT_READY);
    });
}

CUresult cuStreamSynchronize(CUstream stream) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock& held) { await(held, uncaptured(stream_of(gpu, stream)).last); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        CUstream_st& stream = stream_of(gpu, handle);
        if (flags == CU_EVENT_WAIT_EXTERNAL) {
            require(stream.capture != nullptr);
            return capture(stream, {.waits_for = event});
        }
        require(flags == CU_EVENT_WAIT_DEFAULT);
        if (event->capture != 0) return join_capture(stream, *event);
        require(stream.capture == nullptr || !event->mark, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        submit(stream, {.after = {event->mark}});
    });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        submit(stream_of(gpu, stream), {.run = [=] { function(data); }, .may_block = true});
    });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) { *event = new CUevent_st{&gpu}; });
}

CUresult cuEventDestroy(CUevent event) {
    return call(__func__, [&](Lock&) { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        CUstream_st& stream = stream_of(gpu, handle);
        require(stream.gpu == event->gpu, CUDA_ERROR_INVALID_HANDLE);
        event->capture = stream.capture != nullptr ? stream.capture->id : 0;
        event->nodes = stream.latest;
        if (stream.capture == nullptr) event->mark = submit(stream, {});
    });
}

CUresult cuEventQuery(CUevent event) {
    return call_on_gpu(__func__, [&](const Gpu& gpu, Lock&) {
        refuse_during_capture(gpu);
        require(event->capture == 0, CUDA_ERROR_CAPTURED_EVENT);
        require(is_done(event->mark), CUDA_ERROR_NOT_READY);
    });
}

CUresult cuEventSynchronize(CUevent event) {
    return call(__func__, [&](Lock& held) {
        require(event->capture == 0, CUDA_ERROR_CAPTURED_EVENT);
        await(held, event->mark);
    });
}

#if CUDA_VERSION >= 12050
// NOLINTBEGIN(cppcoreguidelines-pro-type-union-access)

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType type) {
    return call(__func__, [&](Lock&) {
        require(type == CU_DEV_RESOURCE_TYPE_SM);
        gpu_of(device);
        resource->type = type;
        resource->sm.smCount = Gpu::multiprocessors;
    });
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* result, unsigned* groups, const CUdevResource* input,
                                     CUdevResource* /*remaining*/, unsigned /*flags*/, unsigned least) {
    return call(__func__, [&](Lock&) {
        require(*groups > 0 && least > 0 && least <= input->sm.smCount);
        *result = *input;
        result->sm.smCount = least;
        *groups = 1;
    });
}

// A descriptor is only the number of multiprocessors.
// NOLINTNEXTLINE(readability-non-const-parameter): as cuda.h has it
CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* descriptor, CUdevResource* resources, unsigned count) {
    return call(__func__, [&](Lock&) {
        require(count == 1);
        *descriptor = reinterpret_cast<CUdevResourceDesc>(uintptr_t{resources->sm.smCount});  // NOLINT(*-no-int-to-ptr)
    });
}

CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc descriptor, CUdevice device, unsigned flags) {
    return call(__func__, [&](Lock&) {
        require(flags == CU_GREEN_CTX_DEFAULT_STREAM);
        *green = new CUgreenCtx_st{static_cast<unsigned>(reinterpret_cast<uintptr_t>(descriptor))};
        Gpu& gpu = gpu_of(device);
        (*green)->context.ordinal = gpu.ordinal;
        (*green)->context.green = *green;
        (*green)->default_stream = *gpu.streams.insert(new CUstream_st{&gpu, false, *green}).first;
    });
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
    return call(__func__, [&](Lock&) { *context = &green->context; });
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned flags, int /*priority*/) {
    return call(__func__, [&](Lock&) {
        require(flags == CU_STREAM_NON_BLOCKING);
        Gpu& gpu = gpu_of(green->context.ordinal);
        *stream = *gpu.streams.insert(new CUstream_st{&gpu, false, green}).first;
    });
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        *context = stream_of(gpu, handle).gpu;
        *green = stream_of(gpu, handle).green;
    });
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx green, CUdevResource* resource, CUdevResourceType type) {
    return call(__func__, [&](Lock&) {
        require(type == CU_DEV_RESOURCE_TYPE_SM);
        resource->type = type;
        resource->sm.smCount = green->multiprocessors;
    });
}

// NOLINTEND(cppcoreguidelines-pro-type-union-access)
#endif
