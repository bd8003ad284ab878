// What a host's shared segment promises, seen through the public interface.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "tests/faults/faults.hpp"

using namespace faults;
using harness::Rank;

namespace {

constexpr size_t kib = 1024;
constexpr size_t mib = kib * kib;

// Over all peers.
uint64_t bytes_copied(comm_t comm) {
    uint64_t total = 0;
    for (int peer = 0; peer < comm_get_size(comm); ++peer) {
        comm_counters_t counters{};
        counters.size = sizeof counters;
        REQUIRE_OK(comm_get_counters(comm, peer, &counters));
        total += counters.bytes_copied;
    }
    return total;
}

bool is_on_segment(comm_t comm) { return std::string_view(comm_get_algorithm(comm)).starts_with("segment"); }

// Returns how many bytes went into or out of frames.
uint64_t checked_allgather(comm_t comm, std::span<char> mine, std::span<char> all) {
    const uint64_t before = bytes_copied(comm);
    std::ranges::fill(mine, static_cast<char>(comm_get_rank(comm) + 1));
    std::ranges::fill(all, 0);
    REQUIRE_OK(comm_allgather(mine.data(), all.data(), mine.size(), COMM_INT8, comm, nullptr));
    for (size_t rank = 0; rank < all.size() / mine.size(); ++rank) {
        const std::string block(mine.size(), static_cast<char>(rank + 1));
        REQUIRE((std::string_view(&all[rank * mine.size()], mine.size()) == block));
    }
    return bytes_copied(comm) - before;
}

uint64_t checked_allgather(comm_t comm, size_t bytes) {
    std::vector<char> mine(bytes);
    std::vector<char> all(bytes * static_cast<size_t>(comm_get_size(comm)));
    return checked_allgather(comm, mine, all);
}

// Whether this machine lets sibling processes read each other.
bool kernel_copies(Process& self) {
    const char secret = 1;
    const auto addresses = self.allgather(&secret);
    const int peer = (self.rank + 1) % self.size;
    char copy = 0;
    const iovec local{&copy, 1};
    const iovec remote{const_cast<char*>(addresses[static_cast<size_t>(peer)]), 1};
    const bool copied = process_vm_readv(self.pid_of(peer), &local, 1, &remote, 1, 0) == 1;
    return std::ranges::all_of(self.allgather(static_cast<int>(copied)), std::identity());
}

size_t field_bytes(const char* file, const std::string& field) {
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
        if (line.starts_with(field)) return std::stoul(line.substr(field.size())) * kib;
    }
    throw std::runtime_error("the kernel reports no " + field);
}

ptrdiff_t descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

// Those that wait unread in this process's sockets.
size_t descriptors_in_flight() {
    size_t total = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fdinfo")) {
        std::ifstream words(entry.path());
        for (std::string word; words >> word;) {
            if (size_t count = 0; word == "scm_fds:" && words >> count) total += count;
        }
    }
    return total;
}

}  // namespace

TEST_CASE("a broadcast's root and each rank of an allgather copy their data in once, for any number of ranks") {
    for (const int size : {2, 3, 12}) {
        harness::run({size, {{"COMM_SHM_SINGLE_COPY", "0"}}}, [](Rank& self) {
            for (const size_t bytes : {8U, 5000U, 300'001U}) {
                std::vector<char> data(bytes);
                const uint64_t before = bytes_copied(self.comm);
                REQUIRE_OK(comm_broadcast(data.data(), data.data(), bytes, COMM_INT8, 1, self.comm, nullptr));
                CHECK(bytes_copied(self.comm) - before == bytes);  // in on the root, and out on the others
                CHECK(checked_allgather(self.comm, bytes) == bytes + (static_cast<size_t>(self.size) - 1) * bytes);
            }
        });
    }
}

TEST_CASE("buffers of the pool are read in place by many ranks, also after they are freed and made anew") {
    harness::run({14}, [](Rank& self) {  // more than an inbox holds notices
        constexpr size_t bytes = 20 * kib;
        for (const size_t arena : {1 * mib, 70 * mib, 71 * mib}) {
            void* memory = nullptr;
            REQUIRE_OK(comm_mem_alloc(self.rank == 0 ? arena : bytes, COMM_HOST, &memory));
            std::vector<char> all(bytes * static_cast<size_t>(self.size));
            uint64_t copied = 0;
            for (int call = 0; call < self.size; ++call)
                copied = checked_allgather(self.comm, {static_cast<char*>(memory), bytes}, all);
            CHECK(copied == 0);
            REQUIRE_OK(comm_mem_free(memory));
        }
    });
}

// They count against `ulimit -n` for all of the user's processes together, and beyond it no link can be made.
TEST_CASE("a call on the pool leaves no descriptor in flight") {
    harness::run({14}, [](Rank& self) {
        constexpr size_t bytes = 20 * kib;
        void* mine = nullptr;
        REQUIRE_OK(comm_mem_alloc(bytes * static_cast<size_t>(self.size), COMM_HOST, &mine));
        std::vector<char> all(bytes * static_cast<size_t>(self.size));
        const auto check_after = [&](comm_status_t status) {
            REQUIRE_OK(status);
            self.barrier();
            CHECK(descriptors_in_flight() == 0);
            self.barrier();
        };
        check_after(comm_gather(mine, all.data(), bytes, COMM_INT8, 5, self.comm, nullptr));
        check_after(comm_alltoall(mine, all.data(), bytes, COMM_INT8, self.comm, nullptr));
        check_after(comm_allgather(mine, all.data(), bytes, COMM_INT8, self.comm, nullptr));
        REQUIRE_OK(comm_mem_free(mine));
    });
}

TEST_CASE("the kernel copies only while every rank may, and the result is right either way") {
    constexpr size_t bytes = 1'100'003;
    harness::run({3, {{"COMM_SHM_SINGLE_COPY", "1"}}}, [](Rank& self) {
        const bool allowed = kernel_copies(self);
        checked_allgather(self.comm, bytes);
        CHECK(checked_allgather(self.comm, bytes) == (allowed ? 0 : 3 * bytes));
        if (self.rank == 1) REQUIRE(prctl(PR_SET_DUMPABLE, 0) == 0);
        CHECK(checked_allgather(self.comm, bytes) == (allowed ? bytes : 3 * bytes));
    });
    const auto refusing_on_one = [](int rank) -> harness::Environment {
        return {{"COMM_SHM_SINGLE_COPY", rank == 2 ? "0" : "1"}};
    };
    harness::run({.size = 3, .environment_of = refusing_on_one}, [](Rank& self) {
        for (int call = 0; call < 3; ++call) CHECK(checked_allgather(self.comm, bytes) == 3 * bytes);
    });
}

TEST_CASE("left to itself, the library tries both the kernel and frames") {
    harness::run({2}, [](Rank& self) {
        const bool allowed = kernel_copies(self);
        std::array<uint64_t, 16> copied{};
        for (uint64_t& bytes : copied) bytes = checked_allgather(self.comm, 256 * kib);
        CHECK(std::ranges::max(copied) == 512 * kib);
        CHECK(std::ranges::min(copied) == (allowed ? 0 : 512 * kib));
    });
}

TEST_CASE("slots that one communicator has left unread block neither another nor a message") {
    harness::run({3}, [](Rank& self) {
        Comm other;
        REQUIRE_OK(comm_split(self.comm, 0, 0, &other.handle, nullptr));
        std::vector<int32_t> data(2 * mib);  // more than a ring holds
        const auto broadcast = [&] {
            comm_request_t request = nullptr;
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(comm_broadcast(data.data(), data.data(), data.size(), COMM_INT32, 0, self.comm, nullptr));
            REQUIRE_OK(comm_group_end(&request));
            return request;
        };
        comm_request_t request = nullptr;
        if (self.rank == 0) {
            std::iota(data.begin(), data.end(), 0);
            request = broadcast();
            while (bytes_copied(self.comm) == 0) sleep_for(1ms);
        }
        self.barrier();
        exercise(other);
        int32_t word = self.rank;
        if (self.rank == 0) REQUIRE_OK(comm_send(&word, 1, COMM_INT32, 1, 0, self.comm, nullptr));
        if (self.rank == 1) REQUIRE_OK(comm_recv(&word, 1, COMM_INT32, 0, 0, self.comm, nullptr));
        if (self.rank != 0) request = broadcast();
        REQUIRE_OK(comm_wait(request));
        REQUIRE_OK(comm_request_free(request));
        CHECK(std::ranges::all_of(data, [next = 0](int32_t value) mutable { return value == next++; }));
    });
}

TEST_CASE("what a rank wrote can still be read after it has gone on to other communicators") {
    harness::run({2}, [](Rank& self) {
        std::array<Comm, 20> parts;
        for (Comm& part : parts) REQUIRE_OK(comm_split(self.comm, 0, 0, &part.handle, nullptr));
        if (self.rank == 1) self.barrier();
        for (int32_t number = 0; const Comm& part : parts) {
            std::vector<int32_t> data(1000, self.rank == 0 ? number : -1);
            REQUIRE_OK(comm_broadcast(data.data(), data.data(), data.size(), COMM_INT32, 0, part, nullptr));
            CHECK((data == std::vector<int32_t>(data.size(), number++)));
        }
        if (self.rank == 0) self.barrier();
    });
}

// Were a wake-up lost, each call would last until its rank looks again, a second later.
TEST_CASE("a rank that sleeps is woken by the slot or the room that it waits for") {
    harness::run({3}, [](Rank& self) {
        std::vector<char> data(3 * mib);
        const auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < 30; ++call) {
            if (self.rank == call % 3) sleep_for(10ms);
            REQUIRE_OK(call % 2 == 0
                           ? comm_barrier(self.comm)
                           : comm_broadcast(data.data(), data.data(), data.size(), COMM_INT8, 0, self.comm, nullptr));
        }
        CHECK(std::chrono::steady_clock::now() - start < 9s);
    });
}

TEST_CASE("a rank that is killed in mid-write blocks no one, and the survivors go on") {
    for (const size_t bytes : {8 * kib, 2 * mib}) {
        harness::run_processes(
            {.size = 4, .environment = {{"COMM_SHM_SINGLE_COPY", "0"}}, .victims = {2}}, [&](Process& self) {
                const Comm comm(self);
                void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                if (self.rank == 2) {  // it dies as its copy reaches the last page
                    std::signal(SIGSEGV, [](int) { raise(SIGKILL); });
                    const size_t page = std::min(bytes, static_cast<size_t>(getpagesize()));
                    REQUIRE(mprotect(static_cast<char*>(memory) + bytes - page, page, PROT_NONE) == 0);
                }
                std::vector<char> all(4 * bytes);
                REQUIRE_ERROR(comm_allgather(memory, all.data(), bytes, COMM_INT8, comm, nullptr), COMM_ERR_PEER_LOST,
                              named(2));
                Comm survivors;
                REQUIRE_OK(comm_shrink(comm, &survivors.handle, nullptr));
                check_survivors(survivors, self.rank, {0, 1, 3});
                checked_allgather(survivors, bytes);
                CHECK(is_on_segment(survivors));
            });
    }
}

TEST_CASE("where the segment cannot be made, a rank says why and all use links") {
    harness::run_processes({.size = 3, .environment = {{"COMM_DEBUG", "warn"}}}, [](Process& self) {
        capture_log();
        const rlimit limit{4 * mib, 4 * mib};
        if (self.rank == 0) REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
        const Comm comm(self);
        if (self.rank == 0) CHECK(first_logged().find("ulimit -f") != std::string::npos);
        void* memory = nullptr;
        if (self.rank == 0) REQUIRE_ERROR(comm_mem_alloc(8 * mib, COMM_HOST, &memory), COMM_ERR_SYSTEM, "ulimit -f");
        checked_allgather(comm, 100'000);
        CHECK(!is_on_segment(comm));
    });
}

TEST_CASE("communicators that come and go use the same pages and frames again" * doctest::test_suite("footprint")) {
    harness::run({3}, [](Rank& self) {
        const auto shared_bytes_after = [&](int cycles) {
            for (int cycle = 0; cycle < cycles; ++cycle) {
                Comm part;
                REQUIRE_OK(comm_split(self.comm, 0, 0, &part.handle, nullptr));
                checked_allgather(part, 4000);
                REQUIRE(is_on_segment(part));
            }
            return field_bytes("/proc/self/status", "RssShmem:");
        };
        const size_t before = shared_bytes_after(20);
        const ptrdiff_t open = descriptors();
        CHECK(shared_bytes_after(1000) < before + 1 * mib);  // a page from each rank for each would be 12 MiB
        CHECK(descriptors() <= open + 2);
    });
}

TEST_CASE("a short frame that is left unread costs a communicator few pages" * doctest::test_suite("footprint")) {
    harness::run_processes({2}, [](Process& self) {
        const Comm world(self);
        std::array<Comm, 100> parts;
        for (Comm& part : parts) part.copy(world, nullptr);
        const size_t before = field_bytes("/proc/self/status", "RssShmem:");
        std::array<char, 100> data{};
        if (self.rank == 1) self.barrier();
        for (const Comm& part : parts)
            REQUIRE_OK(comm_broadcast(data.data(), data.data(), data.size(), COMM_INT8, 0, part, nullptr));
        if (self.rank == 0) self.barrier();
        CHECK(field_bytes("/proc/self/status", "RssShmem:") < before + 16 * mib);  // whole buffers would be 100 MiB
    });
}

TEST_CASE("after alltoalls among 128 ranks, each holds at most 4 MiB and 48 descriptors" *
          doctest::test_suite("footprint")) {
    harness::run_processes({128}, [](Process& self) {
        constexpr size_t block = 16 * kib;
        const std::vector<char> in(128 * block, static_cast<char>(self.rank));
        std::vector<char> out(in.size(), -1);
        self.barrier();
        const size_t before = field_bytes("/proc/self/smaps_rollup", "Pss:");
        const ptrdiff_t open = descriptors();
        const Comm comm(self);
        for (int call = 0; call < 3; ++call)
            REQUIRE_OK(comm_alltoall(in.data(), out.data(), block, COMM_INT8, comm, nullptr));
        for (size_t rank = 0; rank < 128; ++rank) REQUIRE(out[rank * block + block - 1] == static_cast<char>(rank));
        self.barrier();
        const size_t held = field_bytes("/proc/self/smaps_rollup", "Pss:") - before;
        CHECK(held <= 4 * mib);
        CHECK(descriptors() - open <= 48);
        const size_t most_held = std::ranges::max(self.allgather(held));
        const ptrdiff_t most_open = std::ranges::max(self.allgather(descriptors() - open));
        if (self.rank == 0) std::printf("at most %zu KiB and %td descriptors a rank\n", most_held / kib, most_open);
        std::fflush(stdout);
    });
}
