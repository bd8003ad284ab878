// Streams, events and the hardware queue.
#include <pthread.h>

#include <algorithm>

#include "tests/gpu/driver/standin.hpp"

namespace standin {
namespace {

using namespace std::chrono_literals;

bool is_done(const Mark& mark) { return !mark || mark->done; }
bool is_ready(const Mark& work) { return std::ranges::all_of(work->after, is_done); }
bool is_kernel(const Mark& work) { return work->launcher != std::thread::id(); }

std::list<Mark>::iterator next_work(Gpu& gpu) {
    const auto kernel = std::ranges::find_if(gpu.queue, is_kernel);
    if (kernel != gpu.queue.end() && is_ready(*kernel)) return kernel;
    return std::ranges::find_if(gpu.queue, [](const Mark& work) { return !is_kernel(work) && is_ready(work); });
}

[[noreturn]] void run_queue(Gpu& gpu) {
    pthread_setname_np(pthread_self(), "stand-in gpu");
    Lock held = lock();
    while (true) {
        if (next_work(gpu) == gpu.queue.end()) {
            changed().wait(held, [&] { return next_work(gpu) != gpu.queue.end(); });
            held.unlock();
            std::this_thread::sleep_for(100us);
            held.lock();
        }
        const auto next = next_work(gpu);
        const Mark work = gpu.running = *next;
        gpu.queue.erase(next);
        held.unlock();
        if (work->run) work->run();
        held.lock();
        work->done = true;
        work->after.clear();
        gpu.running.reset();
        changed().notify_all();
    }
}

}  // namespace

CUstream_st& stream_of(Gpu& gpu, CUstream handle) {
    if (handle == nullptr || handle == CU_STREAM_LEGACY) return gpu.legacy;
    if (handle != CU_STREAM_PER_THREAD) return *handle;
    thread_local std::list<CUstream> of_thread;
    if (const auto own = std::ranges::find(of_thread, &gpu, &CUstream_st::gpu); own != of_thread.end()) return **own;
    return *of_thread.emplace_back(*gpu.streams.insert(new CUstream_st{&gpu}).first);
}

Mark enqueue(CUstream_st& stream, Work work) {
    if (stream.capturing) die("work was put on a stream that is being captured");
    Gpu& gpu = *stream.gpu;
    work.after.push_back(stream.last);
    if (stream.blocking) work.after.push_back(gpu.legacy.last);
    for (const CUstream_st* const other : gpu.streams) {
        if (&stream == &gpu.legacy && other->blocking) work.after.push_back(other->last);
    }
    stream.last = gpu.queue.emplace_back(std::make_shared<Work>(std::move(work)));
    if (!std::exchange(gpu.started, true)) std::thread([&gpu] { run_queue(gpu); }).detach();
    changed().notify_all();
    return stream.last;
}

void await(Lock& lock, const Mark& mark) {
    changed().wait(lock, [mark] { return is_done(mark); });
}

void synchronize(Lock& lock, Gpu& gpu) {
    changed().wait(lock, [&] { return gpu.queue.empty() && !gpu.running; });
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

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) { *context = stream_of(gpu, stream).gpu; });
}

CUresult cuStreamQuery(CUstream stream) {
    return call_on_gpu(__func__,
                       [&](Gpu& gpu, Lock&) { require(is_done(stream_of(gpu, stream).last), CUDA_ERROR_NOT_READY); });
}

CUresult cuStreamSynchronize(CUstream stream) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock& held) { await(held, stream_of(gpu, stream).last); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        require(flags == 0);
        enqueue(stream_of(gpu, stream), {{}, {event->mark}, {}});
    });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
    return call_on_gpu(__func__,
                       [&](Gpu& gpu, Lock&) { enqueue(stream_of(gpu, stream), {[=] { function(data); }, {}, {}}); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) { stream_of(gpu, stream).capturing = true; });
}

// It can capture only nothing.
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        stream_of(gpu, stream).capturing = false;
        *graph = nullptr;
    });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        const CUstream_st& stream = stream_of(gpu, handle);
        for (const CUstream_st* const other : gpu.streams) {
            require(&stream != &gpu.legacy || !other->blocking || !other->capturing,
                    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        }
        *status = stream.capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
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
        event->mark = enqueue(stream, {});
    });
}

CUresult cuEventQuery(CUevent event) {
    return call_on_gpu(__func__, [&](const Gpu& gpu, Lock&) {
        refuse_during_capture(gpu);
        require(is_done(event->mark), CUDA_ERROR_NOT_READY);
    });
}

CUresult cuEventSynchronize(CUevent event) {
    return call(__func__, [&](Lock& held) { await(held, event->mark); });
}
