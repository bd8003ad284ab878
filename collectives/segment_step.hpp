// A step that all the ranks of a host take together, through the host's shared segment. Each may write one slot, which
// is made of parts, and read parts of the others' slots. A part is written once, however many ranks read it.
#pragma once

#include <vector>

#include "collectives/block.hpp"
#include "lib/reduce/division.hpp"

namespace comm {

struct SegmentStep {
    // Every rank of the host gives the same, even one that neither writes nor reads.
    struct Layout {
        int parts = 1;
        size_t longest = 0;  // bytes of a part. If uneven, of all the writer's blocks, and only the writer knows it.
        bool reduces = false;
        // The slot begins with the parts' lengths. It is then its plan's only such step, and all read from every
        // writer.
        bool uneven = false;
    };
    struct Part {
        static constexpr int for_readers = -1;

        int index;
        Block block;
        int reader;  // a rank, or all of `readers`
    };
    struct Source {
        static constexpr int local = -1;

        int peer = local;
        int part = 0;
        Block from{};  // if it is local
        Block into{};  // unless the step reduces
    };

    // Empties the step but keeps its memory.
    void reset(const Layout& to) {
        layout = to;
        parts.clear();
        readers.clear();
        sources.clear();
    }

    void write(int part, Block block, int reader) { parts.push_back({part, block, reader}); }
    // Sends a block to all of `readers`, if there are any.
    void write_for_readers(Block block) {
        if (!readers.empty()) write(0, block, Part::for_readers);
    }
    void read(int peer, int part, Block into) { sources.push_back({.peer = peer, .part = part, .into = into}); }
    void copy(Block from, Block into) { sources.push_back({.from = from, .into = into}); }

    // As Schedule::reduce.
    void reduce(Block into, Division by) {
        sum = into;
        division = by;
    }
    void operand(int peer, int part) { read(peer, part, sum); }
    void operand(Block block) { copy(block, sum); }

    Layout layout;
    std::vector<Part> parts;
    std::vector<int> readers;
    std::vector<Source> sources;
    Block sum;
    Division division;
};

}  // namespace comm
