// Ways in which a program can give the library many things to keep at once.
#pragma once

#include <comm/comm.h>

#include <span>
#include <string_view>

namespace comm::tools {

struct Pattern {
    std::string_view name;
    std::string_view meaning;
    int usual_items;
    // Both ranks of `comm` run it. It throws if a result is wrong.
    void (*run)(comm_t comm, int items);
    bool communicates = true;  // or else the transport makes no difference
};

std::span<const Pattern> growth_patterns();

}  // namespace comm::tools
