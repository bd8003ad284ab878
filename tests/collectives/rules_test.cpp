// Every schedule keeps the rules of collectives/schedule.hpp, even those on which the host's executor does not lean.
#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "tests/collectives/job.hpp"
#include "tests/collectives/usage.hpp"

namespace fabric {
namespace {

using comm::Block;
using comm::Buffer;
using comm::Operand;
using comm::SegmentStep;
using comm::Step;
using Kind = Step::Kind;

struct Access {
    const Step* step;
    bool writes;
    bool reduces;
    Block block;
};

// In place, input and output are named by their place in the one buffer.
std::vector<Access> accesses(const Job::Rank& rank) {
    std::vector<Access> all;
    const auto locate = [&](Block block) {
        if (!rank.in_place || block.buffer == Buffer::scratch) return block;
        const size_t start = block.buffer == Buffer::input ? rank.input_start : rank.output_start;
        return Block{Buffer::output, start + block.offset, block.bytes};
    };
    for (const Step& step : rank.schedule.steps()) {
        const SegmentStep* const shared = step.kind == Kind::segment ? &rank.schedule.segment_step(step) : nullptr;
        const bool reduces = shared != nullptr ? shared->layout.reduces : step.kind == Kind::reduce;
        const auto add = [&](bool writes, const Block& block) {
            if (block.bytes > 0) all.push_back({&step, writes, reduces, locate(block)});
        };
        const auto add_copy = [&](const Block& from, const Block& to) {
            if (locate(from).buffer == locate(to).buffer && locate(from).offset == locate(to).offset) return;
            add(false, from);
            add(true, to);
        };
        if (shared != nullptr) {
            for (const SegmentStep::Part& part : shared->parts) add(false, part.block);
            for (const SegmentStep::Source& source : shared->sources) {
                const bool local = source.peer == SegmentStep::Source::local;
                reduces ? add(false, source.from) : local ? add_copy(source.from, source.into) : add(true, source.into);
            }
            if (reduces && !shared->sources.empty()) add(true, shared->sum);
        } else if (step.kind == Kind::copy) {
            add_copy(rank.schedule.operands(step).front().block, step.block);
        } else {
            add(step.kind != Kind::send, step.block);
            for (const Operand& operand : rank.schedule.operands(step)) add(false, operand.block);
        }
    }
    return all;
}

bool conflict(const Access& write, const Access& other) {
    const Block& a = write.block;
    const Block& b = other.block;
    if (&write == &other || !write.writes || write.step->round != other.step->round) return false;
    if (a.buffer != b.buffer || a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset) return false;
    const bool exactly = a.offset == b.offset && a.bytes == b.bytes;
    const bool allowed =
        other.step == write.step || (write.step->kind == Kind::reduce && other.step->kind == Kind::send);
    return !write.reduces || !exactly || !allowed;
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

void check_slot(const SegmentStep& step) {
    std::set<int> indices;
    size_t total = 0;
    for (const SegmentStep::Part& part : step.parts) {
        REQUIRE((part.index >= 0 && part.index < step.layout.parts && indices.insert(part.index).second));
        REQUIRE(part.block.buffer == step.parts.front().block.buffer);
        total += part.block.bytes;
        REQUIRE((step.layout.uneven ? total : part.block.bytes) <= step.layout.longest);
    }
    for (const SegmentStep::Source& source : step.sources) {
        REQUIRE(source.into.bytes <= (step.layout.uneven ? SIZE_MAX : step.layout.longest));
        if (source.peer == SegmentStep::Source::local) REQUIRE(source.from.bytes == source.into.bytes);
    }
}

void check_segment_steps(const Job& job, const comm::Topology& topology) {
    using Outline = std::vector<std::tuple<int, int, size_t, bool, bool>>;  // of each step: its round and layout
    using Transfers = std::set<std::tuple<size_t, int, int, int, size_t>>;  // step, writer, reader, part and length
    std::map<int, Outline> outlines;                                        // by host
    Transfers written;
    Transfers read;
    for (const Job::Rank& rank : job.ranks()) {
        const int me = rank.schedule.rank();
        const int host = topology.host_of(me);
        Outline outline;
        bool uneven = false;
        for (const Step& step : rank.schedule.steps()) {
            if (step.kind != Kind::segment) continue;
            const SegmentStep& shared = rank.schedule.segment_step(step);
            const SegmentStep::Layout& layout = shared.layout;
            outline.emplace_back(step.round, layout.parts, layout.uneven ? 0 : layout.longest, layout.reduces,
                                 layout.uneven);
            check_slot(shared);
            uneven |= layout.uneven;
            if (uneven) REQUIRE(outline.size() == 1);
            if (uneven && !shared.parts.empty()) {
                std::set<int> readers(shared.readers.begin(), shared.readers.end());
                for (const SegmentStep::Part& part : shared.parts) readers.insert(part.reader);
                readers.erase(SegmentStep::Part::for_readers);
                REQUIRE(readers.size() + 1 == topology.ranks_on(host).size());
            }
            for (const SegmentStep::Part& part : shared.parts) {
                const bool for_all = part.reader == SegmentStep::Part::for_readers;
                for (const int reader : for_all ? shared.readers : std::vector{part.reader}) {
                    REQUIRE((reader != me && topology.host_of(reader) == host));
                    REQUIRE(written.emplace(outline.size(), me, reader, part.index, part.block.bytes).second);
                }
            }
            for (const SegmentStep::Source& source : shared.sources) {
                if (source.peer == SegmentStep::Source::local) continue;
                REQUIRE(read.emplace(outline.size(), source.peer, me, source.part, source.into.bytes).second);
            }
        }
        REQUIRE((outlines.try_emplace(host, outline).first->second == outline));
        if (outline.empty()) continue;
        REQUIRE(topology.has_segment());
        for (const auto& [peer, bytes] : Usage(rank.schedule).sent) REQUIRE(topology.host_of(peer) != host);
    }
    REQUIRE((written == read));
}

void check_rules(const Case& call) {
    INFO(call.text());
    const Job job(call);
    check_messages(job);
    check_segment_steps(job, call.topology());
    for (const Job::Rank& rank : job.ranks()) {
        REQUIRE(rank.plan.algorithm == job.algorithm());
        REQUIRE(rank.plan.slice == job.ranks()[0].plan.slice);
        REQUIRE(rank.schedule.row() == job.ranks()[0].schedule.row());
        check_memory(rank);
    }
}

TEST_CASE("all ranks choose alike, what is sent or written matches what takes it, and no step disturbs another") {
    for (const Case& base : every_algorithm()) {
        for (int ranks = 1; ranks <= 24; ++ranks) check_rules(vary(base, ranks, static_cast<uint64_t>(ranks) + 7));
    }
    // Only many ranks get deep trees of domains.
    for (const Case& base : segment_algorithms()) {
        for (const int ranks : {47, 64, 81}) check_rules(vary(base, ranks, static_cast<uint64_t>(ranks)));
    }
}

}  // namespace
}  // namespace fabric
