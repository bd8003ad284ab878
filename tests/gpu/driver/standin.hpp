// A stand-in for libcuda, for machines without a GPU. It is strict where a mistake would pass unseen on the host, and
// is no evidence about hardware. Put its folder in LD_LIBRARY_PATH.
//
//   STANDIN_GPUS  how many GPUs there are (2)
//   STANDIN_FAIL  functions of CUDA or verbs that fail, by their names in the source, between commas.
//                 With peer_reads, IPC opens other memory than it should, as where PCIe is set up wrongly.
#pragma once

#include <cuda.h>

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

// What tests may look up besides CUDA's functions.
extern "C" {
// Makes the function fail from now on, or none if it is null.
void standin_fail(const char* function);
// Kernels carry out only this many more commands, until it is called again. Negative: any number.
void standin_allow_commands(long commands);
// How often a function has been called.
long standin_calls(const char* function);
}

namespace standin {

// A piece of work on a stream.
struct Work {
    std::function<void()> run;
    std::vector<std::shared_ptr<Work>> after;
    std::thread::id launcher;  // of a kernel
    bool done = false;
};
using Mark = std::shared_ptr<Work>;

}  // namespace standin

struct CUstream_st {
    CUctx_st* gpu;
    bool blocking = true;  // orders itself with the legacy stream
    bool capturing = false;
    standin::Mark last{};
};

struct CUevent_st {
    CUctx_st* gpu;
    standin::Mark mark{};
};

// A GPU and its primary context. One hardware queue runs all its work, late, and lets kernels overtake all that they
// are not ordered after.
struct CUctx_st {
    int ordinal = 0;
    unsigned long long resets = 0;
    bool started = false;
    CUstream_st legacy{this};
    std::set<CUstream_st*> streams;
    std::set<const CUctx_st*> peers;
    std::list<standin::Mark> queue;
    standin::Mark running;
};

namespace standin {

using Gpu = CUctx_st;
using Lock = std::unique_lock<std::mutex>;

// One mutex guards everything.
Lock lock();
std::condition_variable& changed();

[[noreturn]] void die(std::string_view why);
// Counts a call, and says whether it is to fail. With the lock.
bool fails(std::string_view function);

// Thrown inside `call`.
inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
    if (!condition) throw otherwise;
}
// For the calls that the manual forbids while any stream is being captured.
void refuse_during_capture(const Gpu& gpu);
// Runs the body of a function, with the lock.
CUresult call(const char* function, const std::function<void(Lock&)>& body);
// The same for one that needs a current context. It blocks while another thread's kernel runs there.
CUresult call_on_gpu(const char* function, const std::function<void(Gpu&, Lock&)>& body);

Gpu& gpu_of(CUdevice device);
CUstream_st& stream_of(Gpu& gpu, CUstream handle);
Mark enqueue(CUstream_st& stream, Work work);
void await(Lock& lock, const Mark& mark);
void synchronize(Lock& lock, Gpu& gpu);

// With the lock: where the stand-in itself can touch memory that `gpu` reaches, or null. A network card is no GPU.
std::byte* alias_of(const Gpu* gpu, CUdeviceptr address, size_t bytes);
bool is_on_gpu(CUdeviceptr address);
// The address at which a dma-buf begins, or 0.
CUdeviceptr start_of_dmabuf(int descriptor);

}  // namespace standin
