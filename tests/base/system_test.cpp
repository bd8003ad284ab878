#include "lib/base/system.hpp"

#include <doctest/doctest.h>

#include <new>
#include <optional>

#include "tests/harness/failing_allocations.hpp"

namespace comm {
namespace {

TEST_CASE("a failed allocation never makes a file of the system seem empty or short") {
    const std::string path = "/proc/sys/kernel/random/boot_id";
    const std::string whole = first_line(path);
    REQUIRE(whole.size() == 36);
    bool struck = true;
    for (uint64_t nth = 1; struck; ++nth) {
        std::optional<std::string> line;
        harness::fail_allocation(nth, harness::Failing::once);
        try {
            line = first_line(path);
        } catch (const std::bad_alloc&) {
            line.reset();
        }
        struck = harness::stop_failing_allocations();
        CHECK(line.has_value() != struck);
        CHECK(line.value_or(whole) == whole);
    }
}

TEST_CASE("what cannot be read is empty") {
    CHECK(contents_of("/proc/self/no such file").empty());
    CHECK(contents_of("/proc/self").empty());
}

}  // namespace
}  // namespace comm
