#include "bootstrap/environment.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <internal/files.hpp>
#include <sstream>

#include "lib/base/parse.hpp"
#include "lib/base/system.hpp"

namespace comm::bootstrap {
namespace {

// Zero if unknown. The line reads "pid (name) state parent ...", and the name may hold anything.
int parent_of(int process) {
    const std::string line = first_line(fmt::format("/proc/{}/stat", process));
    char state = 0;
    int parent = 0;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
    return parent;
}

}  // namespace

std::string_view Environment::operator[](std::string_view name) const {
    if (name.empty()) return {};
    for (const std::string_view entry : entries) {
        if (entry.starts_with(name) && entry.substr(name.size()).starts_with('='))
            return trimmed(entry.substr(name.size() + 1));
    }
    return {};
}

std::vector<Environment> read_ancestry() {
    constexpr size_t deepest = 32;
    std::vector<Environment> ancestry{{getpid(), {}}};
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
        ancestry[0].entries.emplace_back(*entry);
    for (int process = getppid(); ancestry.size() < deepest; process = parent_of(process)) {
        Environment& ancestor = ancestry.emplace_back(Environment{process, {}});
        const std::string entries = contents_of(fmt::format("/proc/{}/environ", process));
        for (size_t at = 0; at < entries.size(); at += ancestor.entries.back().size() + 1)
            ancestor.entries.emplace_back(&entries[at]);
        if (ancestor.entries.empty()) break;
    }
    return ancestry;
}

}  // namespace comm::bootstrap
