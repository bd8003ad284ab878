#pragma once

#include <cstdint>
#include <vector>

#include "collectives/schedule.hpp"
#include "lib/memory/mapping.hpp"
#include "lib/reduce/reduce.hpp"
#include "lib/transport/transport.hpp"

namespace comm {

// Gives the executor its links.
class LinkSource {
public:
    // Null while the link is being made. The first call starts making it.
    virtual Link* link(int peer) = 0;

protected:
    ~LinkSource() = default;
};

// What a schedule runs on.
struct Binding {
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
    Region* input_region = nullptr;
    Region* output_region = nullptr;
    Kernel kernel = nullptr;
    size_t element = 1;
    uint64_t digest = 0;
};

// A peer that holds up a call. `link` is null while it is being made.
struct Blocker {
    int peer;
    Link* link;
    Interest interest;
};

// Thrown when a peer's stamp differs from this rank's. `theirs` is zero if the link could not tell it.
struct StampMismatch {
    int peer;
    Stamp ours;
    Stamp theirs;
};

// Thrown when a link fails.
struct LinkFailure {
    int peer;
    Error error;
};

// Runs any schedule over any mix of links, one call at a time, and never blocks.
class Executor {
public:
    explicit Executor(LinkSource& links);

    // The schedule must stay as it is until the call is done.
    void start(const Schedule& schedule, size_t slice, const Binding& binding);
    // Does what can be done now, and says whether anything moved.
    bool advance();
    [[nodiscard]] bool done() const;
    // Appends whom the call waits for, after an `advance` in which nothing moved.
    void blockers(std::vector<Blocker>& blockers) const;
};

}  // namespace comm
