// Every schedule keeps the rules of collectives/schedule.hpp, even those on which the host's executor does not lean.
#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <set>

#include "tests/collectives/job.hpp"

namespace fabric {
namespace {

using comm::Block;
using comm::Buffer;
using comm::Operand;
using comm::Step;
using Kind = Step::Kind;

struct Access {
    const Step* step;
    bool writes;
    Block block;
};

// In place, input and output are named by their place in the one buffer.
std::vector<Access> accesses(const Job::Rank& rank) {
    std::vector<Access> all;
    const auto add = [&](const Step& step, bool writes, Block block) {
        if (rank.in_place && block.buffer != Buffer::scratch) {
            block.offset += block.buffer == Buffer::input ? rank.input_start : rank.output_start;
            block.buffer = Buffer::output;
        }
        if (block.bytes > 0) all.push_back({&step, writes, block});
    };
    for (const Step& step : rank.schedule.steps()) {
        add(step, step.kind != Kind::send, step.block);
        for (const Operand& operand : rank.schedule.operands(step)) add(step, false, operand.block);
        if (step.kind != Kind::copy || step.block.bytes == 0) continue;
        const Block to = all[all.size() - 2].block;
        if (to.buffer == all.back().block.buffer && to.offset == all.back().block.offset) all.resize(all.size() - 2);
    }
    return all;
}

bool conflict(const Access& write, const Access& other) {
    const Block& a = write.block;
    const Block& b = other.block;
    if (&write == &other || !write.writes || write.step->round != other.step->round) return false;
    if (a.buffer != b.buffer || a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset) return false;
    const bool exactly = a.offset == b.offset && a.bytes == b.bytes;
    const bool allowed = other.step == write.step || other.step->kind == Kind::send;
    return write.step->kind != Kind::reduce || !exactly || !allowed;
}

void check_memory(const Job::Rank& rank) {
    const std::vector<Access> all = accesses(rank);
    for (const Access& access : all) {
        REQUIRE(std::ranges::none_of(all, [&](const Access& other) { return conflict(access, other); }));
        if (access.block.buffer == Buffer::scratch) REQUIRE(access.block.offset % rank.schedule.row() == 0);
    }
}

void check_messages(const Job& job) {
    using Messages = std::map<std::pair<int, int>, std::vector<std::pair<int, size_t>>>;  // rounds and lengths
    Messages sent;
    Messages taken;
    for (const Job::Rank& rank : job.ranks()) {
        const comm::Schedule& s = rank.schedule;
        REQUIRE(std::ranges::is_sorted(s.steps(), {}, &Step::round));
        for (const Step& step : s.steps()) {
            const std::pair message{step.round, step.block.bytes};
            if (step.kind == Kind::send || step.kind == Kind::signal) sent[{s.rank(), step.peer}].push_back(message);
            if (step.kind == Kind::receive || step.kind == Kind::wait) taken[{step.peer, s.rank()}].push_back(message);
            if (step.kind == Kind::signal) REQUIRE(sent[{s.rank(), step.peer}].size() == 1);
            std::set<int> peers;
            for (const Operand& operand : s.operands(step)) {
                if (operand.peer == Operand::local) continue;
                REQUIRE(peers.insert(operand.peer).second);
                taken[{operand.peer, s.rank()}].push_back(message);
            }
        }
        REQUIRE(!sent.contains({s.rank(), s.rank()}));
    }
    REQUIRE((sent == taken));
}

TEST_CASE("all ranks choose alike, sends match what takes them, and no step disturbs another of its round") {
    for (const Case& base : every_algorithm()) {
        for (int ranks = 1; ranks <= 24; ++ranks) {
            const Case call = vary(base, ranks, static_cast<uint64_t>(ranks) + 7);
            INFO(call.text());
            const Job job(call);
            check_messages(job);
            for (const Job::Rank& rank : job.ranks()) {
                REQUIRE(rank.plan.algorithm == job.algorithm());
                REQUIRE(rank.plan.slice == job.ranks()[0].plan.slice);
                REQUIRE(rank.schedule.row() == job.ranks()[0].schedule.row());
                check_memory(rank);
            }
        }
    }
}

}  // namespace
}  // namespace fabric
