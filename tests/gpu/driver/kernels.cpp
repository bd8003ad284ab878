// Launches: the kernel's own source runs here, each block a resumable task.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <random>
#include <string>

#include "tests/gpu/driver/standin.hpp"
#include "tests/gpu/host_block.hpp"

// A module, and its one function.
struct CUmod_st {
    const CUctx_st* gpu;
};
struct CUfunc_st : CUmod_st {
    int most_shared_bytes = 48 << 10;
};

namespace standin {
namespace {

using namespace comm::gpu::kernel;

constexpr uint32_t fatbin_magic = 0xba55ed50;
constexpr int shared_bytes_of_gpu = 99 << 10;  // the least that any GPU of compute capability 8.0 or later has

std::atomic<long>& allowed_commands() {
    static std::atomic<long> allowed{-1};
    return allowed;
}

std::atomic<long>& allowed_ticks() {
    static std::atomic<long> allowed{-1};
    return allowed;
}

// Of the block that this thread is running.
const BlockState*& running_block() {
    thread_local const BlockState* state = nullptr;
    return state;
}

struct Block : gpu::HostThreads, gpu::HostMemory {
    [[nodiscard]] unsigned char* reach(uint64_t address, size_t bytes) const {
        const auto holds = [&](const Range& one) {
            return address >= one.start && address + bytes <= one.start + one.bytes;
        };
        auto found = std::ranges::find_if(*reached, holds);
        if (found == reached->end()) {
            const Lock held = lock();
            found = reached->insert(reached->end(), range_of(gpu, address));
            if (!holds(*found)) die("a kernel touched " + std::to_string(bytes) + " bytes that its GPU cannot reach");
        }
        return reinterpret_cast<unsigned char*>(found->alias + (address - found->start));
    }

    // Hides the commands that the test does not allow yet. It takes those that it counts to be copies.
    template <Scope scope>
    static uint64_t acquire(const uint64_t& word) {
        uint64_t issued = HostMemory::acquire<scope>(word);
        const Sequences& before = running_block()->sequences;
        const auto* const pinned =
            reinterpret_cast<const PinnedState*>(before.setup.pinned);  // NOLINT(*-no-int-to-ptr)
        if (&word != &pinned->issued) return issued;
        if (const long commands = allowed_commands(); commands >= 0)
            issued = std::min(issued, before.commands + static_cast<uint64_t>(commands) * (Command::words + 1));
        const long ticks = allowed_ticks();
        for (uint64_t at = running_block()->lane.commands; ticks >= 0 && at < issued;) {
            std::array<uint64_t, Command::words> words{};
            for (uint64_t next = at; uint64_t& one : words) one = pinned->ring[next++ % PinnedState::ring_size];
            const auto command = std::bit_cast<Command>(words);
            if (command.kind == Command::Kind::open && std::cmp_greater(command.to - before.ticks, ticks)) return at;
            at += Command::words + command.operands;
        }
        return issued;
    }

    const Gpu* gpu = nullptr;
    std::vector<Range>* reached = nullptr;
};

struct Resident {
    Resident(const Block& its_block, const KernelArguments& arguments)
        : block(its_block), runner(block, state, arguments) {}

    // Shared memory begins with anything in it.
    BlockState state = [] {
        BlockState any;
        std::memset(static_cast<void*>(&any), 0xcd, sizeof any);
        return any;
    }();
    Block block;
    BlockRunner<Block> runner;
};

// Blocks start in their order as multiprocessors become free. They take their turns in a random one, and one may run on
// while the others lag.
class Grid final : public Kernel {
public:
    Grid(const Gpu& gpu, const KernelArguments& arguments, unsigned blocks, unsigned seed)
        : gpu_(gpu), arguments_(arguments), blocks_(blocks), random_(seed) {}

    bool take_turns(int& free_multiprocessors) override {
        for (; started_ < blocks_ && free_multiprocessors > 0; --free_multiprocessors) {
            Block block;
            block.own_index = started_++;
            block.block_count = blocks_;
            block.gpu = &gpu_;
            block.reached = &reached_;
            resident_.push_back(std::make_unique<Resident>(block, arguments_));
        }
        std::ranges::shuffle(resident_, random_);
        bool moved = false;
        for (std::unique_ptr<Resident>& one : resident_) {
            running_block() = &one->state;
            Turn turn = Turn::busy;
            for (auto turns = 1 + random_() % 8; turn == Turn::busy && turns > 0; --turns) {
                turn = one->runner.take_turn();
                moved |= turn != Turn::idle;
            }
            if (turn != Turn::over) continue;
            if (one->state.lane.commands != one->state.sequences.commands) {
                const Lock held = lock();
                count("blocks with commands");
            }
            one.reset();
            ++free_multiprocessors;
        }
        std::erase(resident_, nullptr);
        return moved;
    }

    [[nodiscard]] bool over() const override { return started_ == blocks_ && resident_.empty(); }

private:
    const Gpu& gpu_;
    KernelArguments arguments_;
    unsigned blocks_;
    unsigned started_ = 0;
    std::minstd_rand random_;
    std::vector<Range> reached_;
    std::vector<std::unique_ptr<Resident>> resident_;
};

}  // namespace
}  // namespace standin

using namespace standin;

void standin_allow_commands(long commands) { allowed_commands() = commands; }
void standin_allow_ticks(long ticks) { allowed_ticks() = ticks; }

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
        require(std::string_view(name) == "comm_kernel", CUDA_ERROR_NOT_FOUND);
        *function = static_cast<CUfunc_st*>(module);
    });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction /*function*/) {
    return call_on_gpu(__func__, [&](Gpu&, Lock&) {
        require(attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
        *value = Block::threads;
    });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    return call_on_gpu(__func__, [&](Gpu&, Lock&) {
        require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= shared_bytes_of_gpu);
        function->most_shared_bytes = value;
    });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned rows, unsigned layers, unsigned threads,
                        unsigned thread_rows, unsigned thread_layers, unsigned shared_bytes, CUstream handle,
                        void** parameters, void** extra) {
    static_assert(sizeof(KernelArguments) <= 4096, "more needs CUDA 12.1");
    constexpr size_t queue_depth = 1024;  // at which a launch blocks
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock& held) {
        CUstream_st& stream = stream_of(gpu, handle);
        if (stream.kernels.size() == queue_depth) await(held, stream.kernels.front());
        if (stream.kernels.size() == queue_depth) stream.kernels.pop_front();
        require(function->gpu == &gpu && stream.gpu == &gpu, CUDA_ERROR_INVALID_HANDLE);
        require(blocks > 0 && rows == 1 && layers == 1 && parameters == nullptr);
        require(extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE &&
                extra[4] == CU_LAUNCH_PARAM_END);
        const size_t bytes = *static_cast<const size_t*>(extra[3]);
        require(bytes <= sizeof(KernelArguments));
        require(threads == Block::threads && thread_rows == 1 && thread_layers == 1);
        require(shared_bytes >= sizeof(BlockState) && std::cmp_less_equal(shared_bytes, function->most_shared_bytes));
        if (stream.green != nullptr && blocks > stream.green->multiprocessors)
            die("blocks that wait for each other do not fit into their green context");
        count("blocks", blocks);
        const auto arguments = std::make_shared<KernelArguments>();
        std::memset(arguments.get(), 0xff, sizeof(KernelArguments));
        std::memcpy(arguments.get(), extra[1], bytes);
        const auto start = [=, &gpu] {
            return std::make_unique<Grid>(gpu, *arguments, blocks, static_cast<unsigned>(count("kernels")));
        };
        stream.kernels.push_back(submit(stream, {.start_kernel = start}));
    });
}
