#include "lib/base/system.hpp"

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <internal/cgroup.hpp>
#include <internal/files.hpp>
#include <new>
#include <optional>

#include "tests/harness/failing_allocations.hpp"

namespace comm {
namespace {

// Fails each allocation of `read` in turn. It must throw, or give the whole answer.
template <class Answer>
void check_all_or_nothing(const Answer& whole, auto read) {
    bool struck = true;
    for (uint64_t nth = 1; struck; ++nth) {
        std::optional<Answer> answer;
        harness::fail_allocation(nth, harness::Failing::once);
        try {
            answer = read();
        } catch (const std::bad_alloc&) {
            answer.reset();
        }
        struck = harness::stop_failing_allocations();
        CHECK(answer.has_value() != struck);
        CHECK(answer.value_or(whole) == whole);
    }
}

TEST_CASE("a failed allocation never makes a file of the system seem empty or short") {
    const std::string path = "/proc/sys/kernel/random/boot_id";
    const std::string whole = first_line(path);
    REQUIRE(whole.size() == 36);
    check_all_or_nothing(whole, [&] { return first_line(path); });
}

// From inside a cgroup namespace, so that folders are searched too.
TEST_CASE("a failed allocation never hides a CPU quota") {
    namespace fs = std::filesystem;
    std::string name = fs::temp_directory_path() / "libcomm-quota-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    const fs::path top = name;
    const fs::path own = top / "pod/a-name-too-long-for-a-short-string";
    fs::create_directories(own);
    std::ofstream(top / "cgroup") << "0::/" << own.filename().string() << "\n";
    std::ofstream(top / "mountinfo") << "3 1 0:3 /.. " << name << " rw - cgroup2 none rw\n";
    std::ofstream(own / "cgroup.procs") << "6\n7\n";
    std::ofstream(own / "cpu.max") << "250000 100000\n";
    check_all_or_nothing(2.5, [&] {
        const std::vector<cgroup::CpuQuota> quotas = cgroup::cpu_quotas(top, 7);
        return quotas.empty() ? 0 : quotas.front().cores;
    });
    fs::remove_all(top);
}

TEST_CASE("what cannot be read is empty") {
    CHECK(contents_of("/proc/self/no such file").empty());
    CHECK(contents_of("/proc/self").empty());
}

}  // namespace
}  // namespace comm
