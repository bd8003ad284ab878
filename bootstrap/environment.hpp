#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace comm::bootstrap {

// The variables of a process.
struct Environment {
    int process = 0;
    std::vector<std::string> entries;  // each NAME=value

    // Trimmed, and empty if unset.
    [[nodiscard]] std::string_view operator[](std::string_view name) const;
};

// This process's environment, then that of each ancestor as it was started. The list ends with an empty one where an
// ancestor cannot be read.
std::vector<Environment> read_ancestry();

}  // namespace comm::bootstrap
