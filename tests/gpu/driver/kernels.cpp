// Launches: the worker's own source runs here, at every block and thread index.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <random>
#include <span>
#include <string>

#include "lib/gpu/cuda/worker_block.hpp"
#include "tests/gpu/driver/standin.hpp"

// A module, and its one function.
struct CUmod_st {
    const CUctx_st* gpu;
};
struct CUfunc_st : CUmod_st {};

namespace standin {
namespace {

using namespace comm::gpu;
using namespace std::chrono_literals;

constexpr int most_threads = 32;
constexpr uint32_t fatbin_magic = 0xba55ed50;

std::atomic<long>& allowed_commands() {
    static std::atomic<long> allowed{-1};
    return allowed;
}

// A barrier is the end of a loop over the block's threads, which go last to first.
struct HostBlock {
    [[nodiscard]] size_t index() const { return own_index; }
    [[nodiscard]] size_t count() const { return block_count; }
    [[nodiscard]] size_t threads() const { return thread_count; }

    [[nodiscard]] unsigned char* reach(uint64_t address, size_t bytes) const {
        const Lock held = lock();
        std::byte* const alias = alias_of(gpu, address, bytes);
        if (alias == nullptr) die("a kernel touched " + std::to_string(bytes) + " bytes that its GPU cannot reach");
        return reinterpret_cast<unsigned char*>(alias);
    }

    template <class Work>
    void every_thread(Work work) const {
        for (size_t thread = thread_count; thread-- > 0;) work(thread);
    }
    template <class Work>
    void one_thread(Work work) const {
        work();
    }

    static uint64_t acquire(uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }
    static void release(uint64_t& word, uint64_t value) {
        std::atomic_ref(word).store(value, std::memory_order_release);
    }
    static uint64_t increment(uint64_t& word) { return ++std::atomic_ref(word); }

    const Gpu* gpu;
    size_t own_index;
    size_t block_count;
    size_t thread_count;
};

struct Resident {
    Resident(const HostBlock& its_block, const LaunchArguments& arguments)
        : block(its_block),
          worker(block, state, arguments),
          counters(reinterpret_cast<BlockCounters*>(block.reach(arguments.counters, sizeof(BlockCounters)))) {}

    HostBlock block;
    BlockState state{};
    WorkerBlock<HostBlock> worker;
    const BlockCounters* counters;
    bool entered = false;
    bool over = false;
};

// Blocks start and take their turns in a random order, and one may run on while the others lag. Once one has ended, the
// others are slow to, as when the driver gives the GPU to another process.
void run_grid(const Gpu& gpu, const KernelArguments& all_arguments, unsigned blocks, unsigned rows, unsigned threads) {
    std::vector<std::unique_ptr<Resident>> grid;
    for (size_t i = 0; i < size_t{blocks} * rows; ++i) {
        grid.push_back(
            std::make_unique<Resident>(HostBlock{&gpu, i % blocks, blocks, threads}, all_arguments.at[i / blocks]));
    }
    std::minstd_rand random(static_cast<unsigned>(all_arguments.at[0].launch));
    bool ending = false;
    for (auto pause = 20us; !grid.empty(); std::erase_if(grid, [](const auto& one) { return one->over; })) {
        std::ranges::shuffle(grid, random);
        bool moved = false;
        for (const auto& one : grid) {
            if (!std::exchange(one->entered, true)) one->worker.enter();
            Turn turn = Turn::busy;
            while (turn == Turn::busy && allowed_commands() != 0) {
                turn = one->worker.take_turn();
                moved |= turn != Turn::idle;
                if (turn == Turn::busy && allowed_commands() > 0 && one->counters->arrived == 0) --allowed_commands();
                if (turn == Turn::busy && ending) std::this_thread::sleep_for(1ms);
            }
            one->over = turn == Turn::over;
            ending |= one->over && rows == 1;
        }
        pause = moved ? 20us : std::min(pause + pause / 4, 1000us);
        if (!moved) std::this_thread::sleep_for(pause);
    }
    for (const LaunchArguments& arguments : std::span(all_arguments.at, rows)) {
        const auto* const counters =
            reinterpret_cast<BlockCounters*>(HostBlock{&gpu, 0, 0, 0}.reach(arguments.counters, sizeof(BlockCounters)));
        if (counters->arrived != 0) die("a kernel ended in a command that only some of its blocks had taken");
    }
}

}  // namespace
}  // namespace standin

using namespace standin;

void standin_allow_commands(long commands) { allowed_commands() = commands; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock& held) {
        require(std::memcmp(image, &fatbin_magic, sizeof fatbin_magic) == 0, CUDA_ERROR_INVALID_IMAGE);
        synchronize(held, gpu);
        static auto& loaded = *new std::list<CUfunc_st>;
        *module = &loaded.emplace_back(CUfunc_st{{&gpu}});
    });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return call_on_gpu(__func__, [&](Gpu&, Lock&) {
        require(std::string_view(name) == "comm_worker", CUDA_ERROR_NOT_FOUND);
        *function = static_cast<CUfunc_st*>(module);
    });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction /*function*/) {
    return call_on_gpu(__func__, [&](Gpu&, Lock&) {
        require(attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
        *value = most_threads;
    });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned rows, unsigned layers, unsigned threads,
                        unsigned thread_rows, unsigned thread_layers, unsigned shared_bytes, CUstream handle,
                        void** parameters, void** extra) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        CUstream_st& stream = stream_of(gpu, handle);
        require(function->gpu == &gpu && stream.gpu == &gpu, CUDA_ERROR_INVALID_HANDLE);
        require(blocks > 0 && rows > 0 && rows <= KernelArguments::most && threads > 0 && threads <= most_threads);
        require(layers == 1 && thread_rows == 1 && thread_layers == 1 && shared_bytes == 0 && extra == nullptr);
        const KernelArguments all_arguments = *static_cast<const KernelArguments*>(parameters[0]);
        enqueue(stream,
                {[=, &gpu] { run_grid(gpu, all_arguments, blocks, rows, threads); }, {}, std::this_thread::get_id()});
    });
}
