#pragma once

#include <cstdio>
#include <memory>
#include <vector>

#include "tools/perf/report.hpp"

namespace comm::perf {

// Writes the parts of a run as they come: to standard output, and to the file of --output_file.
class Output {
public:
    // Writes nothing, as on every rank but the first.
    Output() = default;
    explicit Output(const Options& options);

    void header(const Run& run);
    void row(const Row& row);
    void footer(const Totals& totals);

private:
    using File = std::unique_ptr<std::FILE, void (*)(std::FILE*)>;

    struct Destination {
        File file;
        std::unique_ptr<Report> report;
    };

    std::vector<Destination> destinations_;
};

}  // namespace comm::perf
