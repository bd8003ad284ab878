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
// Kernels carry out only their first so many commands, until it is called again. Negative: any number.
void standin_allow_commands(long commands);
// The same for the ticks of their collectives that the host opens.
void standin_allow_ticks(long ticks);
// How often a function has been called. It also counts "blocks" that were launched, "blocks with commands" of the
// host's, and "destroyed user objects".
long standin_calls(const char* function);
}

namespace standin {

// A kernel that has begun.
class Kernel {
public:
    virtual ~Kernel() = default;
    // Says whether anything moved. Each block holds a multiprocessor until it ends.
    virtual bool take_turns(int& free_multiprocessors) = 0;
    [[nodiscard]] virtual bool over() const = 0;
};

// A piece of work on a stream or in a graph.
struct Work {
    std::function<void()> run{};
    std::function<std::unique_ptr<Kernel>()> start_kernel{};
    std::vector<std::shared_ptr<Work>> after{};
    CUctx_st* gpu = nullptr;
    bool may_block = false;
    bool done = false;
};
using Mark = std::shared_ptr<Work>;

}  // namespace standin

struct CUgraphNode_st {
    CUctx_st* gpu = nullptr;
    standin::Work work{};
    CUevent waits_for = nullptr;
    CUevent records = nullptr;
    std::vector<CUgraphNode> after{};
};

struct CUgraph_st {
    cuuint64_t id;
    std::vector<CUstream> streams;  // that are being captured into it, from the first on
    bool spoilt = false;
    std::vector<std::shared_ptr<CUgraphNode_st>> nodes{};  // each after those that it follows
    std::vector<std::shared_ptr<void>> objects{};
};

struct CUstream_st {
    CUctx_st* gpu;
    bool blocking = true;  // orders itself with the legacy stream
    struct CUgreenCtx_st* green = nullptr;
    standin::Mark last{};
    std::list<standin::Mark> kernels{};  // the latest
    CUgraph capture = nullptr;
    std::vector<CUgraphNode> latest{};  // there
};

struct CUevent_st {
    CUctx_st* gpu;
    standin::Mark mark{};
    cuuint64_t capture = 0;  // in which it was last recorded, after these nodes
    std::vector<CUgraphNode> nodes{};
};

// A GPU and its primary context.
struct CUctx_st {
    static constexpr int multiprocessors = 12;

    int ordinal = 0;
    unsigned long long resets = 0;
    struct CUgreenCtx_st* green = nullptr;  // if it only stands for that, and knows nothing but its device
    bool started = false;
    CUstream_st legacy{this};
    std::set<CUstream_st*> streams;
    std::set<const CUctx_st*> peers;
    std::list<standin::Mark> queue;  // what has not begun
    size_t unfinished = 0;
    bool may_have_ready = false;
};

struct CUgreenCtx_st {
    unsigned multiprocessors;
    CUctx_st context{};
    CUstream default_stream = nullptr;
};

namespace standin {

using Gpu = CUctx_st;
using Lock = std::unique_lock<std::mutex>;

// One mutex guards everything.
Lock lock();
std::condition_variable& changed();

[[noreturn]] void die(std::string_view why);
// Adds to a count of `standin_calls`, and returns it. With the lock.
long count(std::string_view what, long more = 1);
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
// The same for one that needs a current context.
CUresult call_on_gpu(const char* function, const std::function<void(Gpu&, Lock&)>& body);

Gpu& gpu_of(CUdevice device);
// The current context's, or null.
CUgreenCtx current_green();
CUstream_st& stream_of(Gpu& gpu, CUstream handle);
void refuse_implicit_capture(const CUstream_st& stream);
// Queues the work, or adds it to the stream's capture and returns null.
Mark submit(CUstream_st& stream, Work work);
void capture(CUstream_st& stream, CUgraphNode_st node);
void join_capture(CUstream_st& stream, const CUevent_st& event);

Mark enqueue(Gpu& gpu, Work work);
bool is_done(const Mark& mark);
void await(Lock& lock, const Mark& mark);
void synchronize(Lock& lock, Gpu& gpu);

// An allocation, and where the stand-in itself can touch it.
struct Range {
    CUdeviceptr start = 0;
    size_t bytes = 0;
    std::byte* alias = nullptr;
};
// With the lock: the one at that address, or an empty one if `gpu` does not reach it.
Range range_of(const Gpu* gpu, CUdeviceptr address);
// With the lock: where the stand-in itself can touch memory that `gpu` reaches, or null. A network card is no GPU.
std::byte* alias_of(const Gpu* gpu, CUdeviceptr address, size_t bytes);
bool is_on_gpu(CUdeviceptr address);
// The address at which a dma-buf begins, or 0.
CUdeviceptr start_of_dmabuf(int descriptor);

}  // namespace standin
