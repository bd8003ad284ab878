// The ranks of one host, whose kernels run the library's own programs on plain memory, without CUDA or links.
#pragma once

#include <deque>
#include <functional>

#include "lib/collective/host_processor.hpp"
#include "lib/gpu/program_writer.hpp"
#include "lib/gpu/work_queue.hpp"
#include "tests/gpu/model/memory_model.hpp"

namespace gpu::model {

using comm::CallKind;
using Numbers = std::vector<uint64_t>;

// A call that every rank makes, from one of its buffers to another or the same. A `send` is one to the rank `root`
// places ahead, with the receive that matches it.
struct Step {
    CallKind kind = CallKind::allreduce;
    size_t count = 0;
    size_t from = 0;
    size_t to = 1;
    int root = 0;
    const char* algorithm = "";
};

struct Options {
    size_t ranks = 3;
    uint64_t seed = 1;
    size_t buffer_count = 2000;  // elements
    bool small_slots = true;     // so that short calls take many lanes and pieces
    unsigned most_blocks = 8;
    unsigned most_resident = 8;
    std::optional<Fence> removed{};
    bool without_credit_waits = false;
};

class Job {
public:
    static constexpr size_t buffers = 4;

    struct Rank;

    explicit Job(const Options& options);
    ~Job();

    // Queues a launch of the group on every rank, and for a graph that same one several times.
    void launch(std::span<const Step> group, int times = 1);
    // Has one rank take its part in host memory. The hosts then move the data, which here is none.
    void launch_with_host_memory(const Step& step, size_t host_rank);
    // One that runs a chain of the host's commands, each on what the one before wrote.
    void launch_commands(size_t number, unsigned lanes);
    // As if each channel had carried that many more pieces, all too short to overwrite anything. Between runs.
    void skip_pieces(uint64_t pieces);

    // In a seeded order, on weak memory, until `done` or until all launches have ended. Says whether that came about.
    bool run(const std::function<bool()>& done = {});
    // Each block is a thread.
    void run_as_threads();
    // Its kernels never move again.
    void kill(size_t rank);
    // As the hosts do after a failure.
    void abort();
    // As an abort does before it returns. Says whether it has seen a kernel that it must wait for.
    bool stop(size_t number);

    // Whether every launch has ended with the reference's results, and nothing has raced.
    [[nodiscard]] bool is_right();
    [[nodiscard]] const Numbers& buffer(size_t rank, size_t index) const;
    [[nodiscard]] const Numbers& expected(size_t rank, size_t index) const { return expected_.at(rank).at(index); }
    [[nodiscard]] uint64_t ended_launches(size_t rank) const;
    [[nodiscard]] uint64_t bytes_between_gpus() const { return bytes_between_gpus_; }
    [[nodiscard]] MemoryModel& memory() { return memory_; }

private:
    friend struct Block;

    void add_calls(const Step& step, size_t rank, std::vector<std::unique_ptr<comm::Call>>& calls);
    void queue(Rank& rank, std::span<const std::unique_ptr<comm::Call>> calls, int times);
    void apply(const Step& step);
    void take_gpu_turn(Rank& rank);
    void take_host_turn(Rank& rank, const std::function<void()>& action = {});
    [[nodiscard]] bool has_ended() const;

    Options options_;
    std::mt19937_64 random_;
    MemoryModel memory_;
    bool weak_ = true;
    comm::HostProcessor processor_;
    std::vector<std::unique_ptr<Rank>> ranks_;
    std::vector<std::array<Numbers, buffers>> expected_;
    std::atomic<uint64_t> bytes_between_gpus_{0};
};

}  // namespace gpu::model
