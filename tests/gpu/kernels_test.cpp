// The GPU's arithmetic beside the processor's, for more operands than a job here can have ranks.
#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <thread>

#include "lib/gpu/program_writer.hpp"
#include "lib/gpu/proxy.hpp"
#include "lib/reduce/reduce.hpp"
#include "lib/reduce/types.hpp"
#include "tests/gpu/cuda.hpp"
#include "tests/harness/processes.hpp"

namespace comm::gpu {
namespace {

constexpr size_t spacing = 256;

// One launch, in which the test issues commands on pinned memory.
class Bench {
public:
    Bench() {
        constexpr unsigned lanes = 3;
        proxy_.monitor().begin(lanes);
        const WrittenProgram program = program_for_commands(lanes);
        enqueue_kernel(std::array{KernelRow{proxy_.workspace().get(), program.bytes(), lanes, nullptr, nullptr}},
                       std::array<void*, 1>{});
        std::ranges::generate(memory(), [this] { return static_cast<std::byte>(random_()); });
    }
    ~Bench() { work_queue_.close(); }

    void compare(comm_dtype_t dtype, comm_op_t op, size_t operand_count, size_t alignment) {
        const size_t bytes = (1 + random_() % (128 / size_of(dtype))) * size_of(dtype);
        const auto place = [&](size_t slot) {
            return memory().subspan(slot * spacing + random_() % 16 * alignment % 16);
        };
        std::vector<const std::byte*> operands;
        for (size_t i = 0; i < operand_count; ++i) operands.push_back(place(1 + random_() % 2000).data());
        const MutableBytes out = place(0).first(bytes + 16);
        std::vector<std::byte> expected(out.begin(), out.end());
        // Of an average, every other reduction takes and gives partial sums.
        const bool complete = random_() % 2 == 0;
        const Division division =
            complete ? Division{static_cast<float>(operand_count)} : Division{1, 1, Division::all, 3, false};
        find_kernel(dtype, op)(expected.data(), operands, bytes / size_of(dtype), division);

        work_queue_.reduce(out.first(bytes), operands, dtype, op, division);
        for (; !work_queue_.idle(); work_queue_.advance()) std::this_thread::sleep_for(std::chrono::microseconds(20));
        REQUIRE_MESSAGE(std::ranges::equal(out, expected),
                        fmt::format("{} of {} x {} bytes of {}", name_of(op), operand_count, bytes, name_of(dtype)));
    }

private:
    [[nodiscard]] MutableBytes memory() const { return proxy_.workspace()->pinned_frames().first(2002 * spacing); }

    Proxy proxy_{cuda::use_gpu(0), 1};
    WorkQueue& work_queue_ = proxy_.work_queue();
    std::mt19937_64 random_{1};  // NOLINT(cert-msc*, bugprone-random-generator-seed): a failure must repeat
};

// Random bits are full of NaNs, infinities and subnormals in the narrow types, and show any other order in the wide.
TEST_CASE("the GPU gives the processor's bits for every type, operation, alignment and number of operands") {
    harness::run_processes({.size = 1}, [](harness::Process&) {
        Bench bench;
        for (size_t type = 0; type < type_table.size(); ++type) {
            for (size_t operation = 0; operation < op_names.size(); ++operation) {
                const auto dtype = static_cast<comm_dtype_t>(type);
                const auto op = static_cast<comm_op_t>(operation);
                if (find_kernel(dtype, op) == nullptr) continue;
                for (const size_t alignment : {1U, 4U, 16U}) {
                    for (const size_t operands : {1U, 2U, 3U, 7U, 13U, 32U})
                        bench.compare(dtype, op, operands, alignment);
                }
                bench.compare(dtype, op, gpu_kernels::most_operands - type % 2, 16);
            }
        }
    });
}

}  // namespace
}  // namespace comm::gpu
