// What one rank's schedule uses, read from its steps without running it.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "tests/collectives/job.hpp"

namespace fabric {

// One rank's plan for an even collective, with no buffers behind it.
struct Planned {
    Planned(const Case& call, int rank) : Planned(call, call.topology(), rank) {}
    Planned(const Case& call, const comm::Topology& topology, int rank) {
        schedule.reset(rank, call.size());
        plan = comm::plan(call.shape(), topology, {call.reproducible, call.algorithm}, schedule);
    }

    comm::Schedule schedule;
    comm::Plan plan{};
};

struct Usage {
    explicit Usage(const comm::Schedule& schedule) {
        for (const comm::Step& step : schedule.steps()) {
            const auto meet = [&](int peer) {
                rounds.insert(step.round);
                sent[peer] += step.kind == comm::Step::Kind::send ? step.block.bytes : 0;
            };
            if (step.kind == comm::Step::Kind::segment) {
                rounds.insert(step.round);
            } else if (step.operand_count == 0) {
                meet(step.peer);
            }
            schedule.for_each_block(step, [&](const comm::Block& block) { note_scratch(block, step.round); });
            for (const comm::Operand& operand : schedule.operands(step)) {
                if (operand.peer != comm::Operand::local) meet(operand.peer);
            }
        }
    }

    [[nodiscard]] size_t total_sent() const {
        size_t total = 0;
        for (const auto& [peer, bytes] : sent) total += bytes;
        return total;
    }

    std::set<int> rounds;        // in which it uses a link or the segment
    std::map<int, size_t> sent;  // bytes, for every peer that it has a link to
    std::set<int> scratch_rounds;
    size_t scratch_end = 0;

private:
    void note_scratch(const comm::Block& block, int round) {
        if (block.buffer != comm::Buffer::scratch) return;
        scratch_rounds.insert(round);
        scratch_end = std::max(scratch_end, block.offset + block.bytes);
    }
};

}  // namespace fabric
