#include "tools/perf/check.hpp"

#include <cstring>

#include "tools/perf/examples.hpp"

namespace comm::perf {
namespace {

// Calls `body` with an unsigned integer as wide as an element.
template <class Body>
auto with_word(size_t bytes, const Body& body) {
    switch (bytes) {
    case 1: return body(uint8_t{});
    case 2: return body(uint16_t{});
    case 4: return body(uint32_t{});
    default: return body(uint64_t{});
    }
}

uint64_t used_bits(const Type& type) { return type.kind == Kind::boolean ? 1 : ~uint64_t{0}; }

}  // namespace

uint64_t Check::Sequence::at(size_t index) const {
    constexpr uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
    const uint64_t spread = (first + index + seed) * golden_ratio;
    return values[(spread ^ (spread >> 32)) * golden_ratio >> 56];
}

Check::Check(const Case& row, const Layout& layout, uint64_t seed) : row_(row), layout_(layout) {
    Random random(seed);
    seed_ = random();
    for (size_t index = 0; index < inputs_.size(); ++index) {
        if (row.operation == nullptr) {
            inputs_[index] = random() & used_bits(*row.type);
            continue;
        }
        const Example example = make_example(*row.type, row.operation->op, row.ranks, random);
        inputs_[index] = example.inputs[static_cast<size_t>(row.rank)];
        if (row.operation->weighted) inputs_[index] = before_weight(*row.type, row.rank, inputs_[index]);
        results_[index] = example.result;
    }
}

Check::Sequence Check::expected(const Piece& piece) const {
    if (piece.source == Piece::every_rank) return {results_, seed_, piece.from};
    return {inputs_, seed_ + static_cast<uint64_t>(piece.source) * COMM_MAX_BYTES, piece.from};
}

Check::Sequence Check::own_input() const {
    if (row_.operation != nullptr) return {inputs_, seed_, 0};
    return expected({.source = row_.rank, .from = 0, .to = 0, .count = 0});
}

void Check::fill(std::span<std::byte> bytes, const Sequence& sequence, uint64_t flipped_bits) const {
    with_word(row_.type->bytes, [&]<class Word>(Word word) {
        for (size_t index = 0; index < bytes.size() / sizeof(Word); ++index) {
            word = static_cast<Word>(sequence.at(index) ^ flipped_bits);
            std::memcpy(&bytes[index * sizeof(Word)], &word, sizeof(Word));
        }
    });
}

uint64_t Check::differences(std::span<const std::byte> bytes, const Sequence& sequence) const {
    return with_word(row_.type->bytes, [&]<class Word>(Word word) {
        uint64_t count = 0;
        for (size_t index = 0; index < bytes.size() / sizeof(Word); ++index) {
            std::memcpy(&word, &bytes[index * sizeof(Word)], sizeof(Word));
            if (word != static_cast<Word>(sequence.at(index))) ++count;
        }
        return count;
    });
}

void Check::prepare(std::span<std::byte> input, std::span<std::byte> output) const {
    const size_t width = row_.type->bytes;
    for (const Piece& piece : layout_.pieces) {
        fill(output.subspan(piece.to * width, piece.count * width), expected(piece), used_bits(*row_.type));
    }
    fill(input, own_input(), 0);
}

uint64_t Check::wrong_outputs(std::span<const std::byte> output) const {
    const size_t width = row_.type->bytes;
    uint64_t count = 0;
    for (const Piece& piece : layout_.pieces) {
        count += differences(output.subspan(piece.to * width, piece.count * width), expected(piece));
    }
    return count;
}

uint64_t Check::changed_inputs(std::span<const std::byte> input) const { return differences(input, own_input()); }

}  // namespace comm::perf
