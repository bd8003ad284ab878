#include "tools/perf/traffic.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "tools/common/job.hpp"
#include "tools/common/words.hpp"

namespace comm::perf {
namespace {

constexpr std::string_view matrix_variable = "NCCL_TESTS_ALLTOALLV_MATRIX_FILE";

size_t whole_blocks(double bytes) { return static_cast<size_t>(bytes) / 16 * 16; }

}  // namespace

Traffic::Traffic(double spread) : spread_(std::clamp(spread, 0.0, 1.0)) {}

Traffic::Traffic(const std::string& path, double scale) {
    const auto mistake = [&](std::string_view what) {
        return tools::UsageError(fmt::format("{}: {} {}", matrix_variable, path, what));
    };
    std::ifstream file(path);
    if (!file) throw mistake("cannot be read");
    for (std::string line; std::getline(file, line);) {
        std::vector<size_t> row;
        std::istringstream words(line);
        for (std::string word; words >> word;) {
            const double bytes = tools::parse_number(matrix_variable, word) * scale;
            if (bytes < 0 || bytes > static_cast<double>(COMM_MAX_BYTES)) {
                throw mistake(fmt::format("has {}, which times {} is no size", word, scale));
            }
            row.push_back(whole_blocks(bytes));
        }
        if (!row.empty()) matrix_.push_back(std::move(row));
    }
    const auto fits = [&](const std::vector<size_t>& row) { return row.size() == matrix_.size(); };
    if (matrix_.empty() || !std::ranges::all_of(matrix_, fits)) throw mistake("is not a square of numbers");
}

size_t Traffic::bytes(int from, int to, int ranks, size_t total) const {
    if (from_file()) {
        if (ranks <= std::ssize(matrix_)) return matrix_[static_cast<size_t>(from)][static_cast<size_t>(to)];
        throw tools::UsageError(fmt::format("{} has {} rows for {} ranks", matrix_variable, matrix_.size(), ranks));
    }
    if (ranks == 1) return total;
    const auto all = static_cast<double>(total);
    const double distances = ranks * (ranks - 1.0) / 2;
    const double by_distance = (to + ranks - from) % ranks * all / distances;
    return whole_blocks((1 - spread_) * (all / ranks) + spread_ * by_distance);
}

}  // namespace comm::perf
