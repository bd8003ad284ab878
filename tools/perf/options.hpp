#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/perf/buffer.hpp"
#include "tools/perf/collectives.hpp"
#include "tools/perf/nccl_tests.hpp"
#include "tools/perf/types.hpp"

namespace comm::perf {

enum class Format { table, json, csv };

// Whose time a row shows, in the order of nccl-tests' numbers.
enum class Average { first_rank, mean, fastest, slowest };

// What follows each iteration, in the order of nccl-tests' numbers.
enum class Blocking { none, wait_and_barrier, wait, wait_and_untimed_barrier };

struct Options {
    std::optional<NcclTests> nccl_tests;  // under the name of one of its programs
    std::vector<std::string> command;
    const Collective* collective = nullptr;
    size_t min_bytes = 0;
    size_t max_bytes = 0;
    size_t step_bytes = 0;
    size_t step_factor = 1;  // above 1, it replaces the step
    int iterations = 0;
    int warmups = 0;
    int checks = 0;
    std::vector<const Type*> types;
    std::vector<const Operation*> operations;
    std::optional<int> root;  // none: each rank in turn
    Average average = Average::mean;
    bool percentiles = false;
    Memory memory = Memory::host;
    bool device_if_driver = false;  // `memory` is still to be settled
    bool registered = false;
    bool default_stream = false;
    size_t offset = 0;   // of the first element in each buffer
    int aggregated = 1;  // calls in an iteration, as one group
    int cycles = 1;      // 0: for ever
    int graph_launches = 0;
    Blocking blocking = Blocking::none;
    int timeout = 0;  // in seconds; 0 leaves it to the library
    bool cpu_time = false;
    bool timestamps = false;
    bool spread = false;  // of the iterations' times
    int skipped = 0;      // iterations that the spread leaves out
    std::string output_file;
    bool against_nccl = false;
    Format format = Format::table;
    int local_ranks = 0;
    int threads = 1;
    int gpus = 1;  // for each thread

    [[nodiscard]] int ranks_per_process() const { return threads * gpus; }
};

// Nothing, if the command line asked only for the help or the version, which has then been printed.
[[nodiscard]] std::optional<Options> parse_options(int argc, const char* const* argv);

[[nodiscard]] std::string_view name_of(Memory memory);

}  // namespace comm::perf
