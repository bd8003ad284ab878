#include "tools/perf/examples.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <set>

#include "tests/reference/arithmetic.hpp"

namespace {

using namespace comm::perf;

reference::Bytes as_element(comm_dtype_t dtype, uint64_t bits) {
    reference::Bytes element(reference::size_of(dtype));
    reference::set_element(dtype, element, 0, bits);
    return element;
}

std::vector<reference::Bytes> operands_of(comm_dtype_t dtype, const Example& example) {
    std::vector<reference::Bytes> operands;
    for (const uint64_t input : example.inputs) operands.push_back(as_element(dtype, input));
    return operands;
}

// As a ring would do it, rounding at every rank.
reference::Bytes reduce_in_turn(comm_dtype_t dtype, comm_op_t op, const std::vector<reference::Bytes>& operands) {
    reference::Bytes result = operands.front();
    for (size_t rank = 1; rank < operands.size(); ++rank) {
        const auto divisor = static_cast<double>(rank + 1 == operands.size() ? operands.size() : 1);
        result = reference::reduce(dtype, op, std::vector{result, operands[rank]}, divisor);
    }
    return result;
}

template <class Body>
void for_each_reduction(const Body& body) {
    for (const Type& type : types) {
        for (const comm_op_t op : reference::operations_on(type.dtype)) {
            for (const int ranks : {1, 2, 3, 7, 9, 33, 300, 2500}) {
                INFO(type.name, " ", reference::name_of(op), " on ", ranks, " ranks");
                body(type, op, ranks);
            }
        }
    }
}

}  // namespace

TEST_CASE("comm-perf knows every type, and the operations that are defined on it") {
    REQUIRE(types.size() == reference::all_types().size());
    for (const Type& type : types) {
        CHECK(type.bytes == reference::size_of(type.dtype));
        CHECK(std::string(type.alias) == reference::name_of(type.dtype));
        const std::vector<comm_op_t> defined = reference::operations_on(type.dtype);
        for (const Operation& operation : operations) {
            CHECK(std::string(operation.name) == (operation.weighted ? "mulsum" : reference::name_of(operation.op)));
            const bool scales_truth = operation.weighted && type.dtype == COMM_BOOL;
            CHECK(is_defined(operation, type) == (std::ranges::count(defined, operation.op) == 1 && !scales_truth));
        }
    }
}

TEST_CASE("an example's result is the reference's, in any order and however often it is rounded") {
    Random random(1);
    for_each_reduction([&](const Type& type, comm_op_t op, int ranks) {
        for (int trial = 0; trial < 1 + 200 / ranks; ++trial) {
            const Example example = make_example(type, op, ranks, random);
            const reference::Bytes expected = as_element(type.dtype, example.result);
            std::vector<reference::Bytes> operands = operands_of(type.dtype, example);
            REQUIRE(reference::reduce(type.dtype, op, operands, ranks) == expected);
            std::ranges::shuffle(operands, random);
            REQUIRE(reduce_in_turn(type.dtype, op, operands) == expected);
        }
    });
}

TEST_CASE("the results vary however many ranks there are, so that no constant passes the check") {
    Random random(2);
    for_each_reduction([&](const Type& type, comm_op_t op, int ranks) {
        // The average of such integers is 0 whatever they are.
        const int greatest = type.kind == Kind::boolean ? 1 : 255;
        if (op == COMM_AVG && type.kind != Kind::floating && type.bytes == 1 && ranks > greatest) return;
        std::set<reference::Bytes> results;
        for (int trial = 0; trial < 256 && results.size() < 2; ++trial) {
            results.insert(as_element(type.dtype, make_example(type, op, ranks, random).result));
        }
        CHECK(results.size() == 2);
    });
}
