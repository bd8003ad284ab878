// The blocks of nccl-tests' alltoallv: they grow with the distance between two ranks, or come from a file.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace comm::perf {

class Traffic {
public:
    // From 0, for equal blocks, to 1, for blocks in proportion to the distance.
    explicit Traffic(double spread);
    // The file has a line for each sender, with its bytes for each receiver.
    Traffic(const std::string& path, double scale);

    [[nodiscard]] bool from_file() const { return !matrix_.empty(); }
    // A multiple of 16. Each rank has `total` bytes to share out, unless the blocks are from a file.
    [[nodiscard]] size_t bytes(int from, int to, int ranks, size_t total) const;

private:
    double spread_ = 0;
    std::vector<std::vector<size_t>> matrix_;
};

}  // namespace comm::perf
