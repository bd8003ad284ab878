#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "tools/perf/buffer.hpp"
#include "tools/perf/collectives.hpp"
#include "tools/perf/types.hpp"

namespace comm::perf {

enum class Format { table, json, csv };

// Whose time a row shows, in the order of nccl-tests' numbers.
enum class Average { first_rank, mean, fastest, slowest };

struct Options {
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
    bool against_nccl = false;
    Format format = Format::table;
    int local_ranks = 0;
};

// Nothing, if the command line asked only for the help or the version, which has then been printed.
[[nodiscard]] std::optional<Options> parse_options(int argc, const char* const* argv);

[[nodiscard]] std::string_view name_of(Memory memory);

}  // namespace comm::perf
