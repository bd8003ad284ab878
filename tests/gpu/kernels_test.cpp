// The GPU's arithmetic beside the processor's, for more operands than a job here can have ranks.
#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <thread>

#include "lib/gpu/gpu.hpp"
#include "lib/gpu/work_queue.hpp"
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
        void* const stream = nullptr;
        enqueue_kernel(std::array{Launch{workspace_.get(), 1}}, {&stream, 1});
        std::ranges::generate(memory(), [this] { return static_cast<std::byte>(random_()); });
    }
    ~Bench() { work_queue_.release(1); }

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
    [[nodiscard]] MutableBytes memory() const { return workspace_->pinned_frames().first(2002 * spacing); }

    std::shared_ptr<Workspace> workspace_ = lease_workspace(cuda::use_gpu(0));
    WorkQueue work_queue_{workspace_->ring()};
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
                bench.compare(dtype, op, Command::most_operands - type % 2, 16);
            }
        }
    });
}

}  // namespace
}  // namespace comm::gpu
