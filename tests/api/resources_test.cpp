#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <new>

#include "tests/api/helpers.hpp"

using harness::Process;
using harness::Rank;
using namespace std::chrono_literals;

namespace {

size_t& allocations() {
    thread_local size_t count = 0;
    return count;
}

// The value of `allocations` at which one fails.
size_t& failing_allocation() {
    thread_local size_t count = 0;
    return count;
}

rusage usage() {
    rusage used{};
    getrusage(RUSAGE_SELF, &used);
    return used;
}

size_t status_bytes(const std::string& field) {
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(field)) return std::stoul(line.substr(field.size())) * 1024;
    }
    throw std::runtime_error("the kernel reports no " + field);
}

ptrdiff_t entries(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

// A buffer of ones that shows the same few pages over and over, so that the test needs little memory of its own.
// It lasts as long as the process.
int32_t* mirrored_ones(size_t bytes) {
    constexpr size_t piece = 4 << 20;
    const int file = memfd_create("mirror", 0);
    REQUIRE(ftruncate(file, piece) == 0);
    auto* start = static_cast<std::byte*>(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (std::byte* at = start; at != start + bytes; at += piece) {
        REQUIRE(mmap(at, piece, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) == at);
    }
    close(file);
    auto* ones = reinterpret_cast<int32_t*>(start);
    std::fill_n(ones, piece / sizeof(int32_t), 1);
    return ones;
}

}  // namespace

// These replace the library's too.
void* operator new(size_t bytes) { return operator new(bytes, std::align_val_t{alignof(std::max_align_t)}); }
void* operator new(size_t bytes, std::align_val_t alignment) {
    if (++allocations() == failing_allocation()) throw std::bad_alloc();
    void* memory = nullptr;
    if (posix_memalign(&memory, std::max(sizeof(void*), static_cast<size_t>(alignment)), bytes) != 0)
        throw std::bad_alloc();
    return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { std::free(memory); }

TEST_CASE("a small call on shared memory allocates nothing") {
    harness::run({3, {{"COMM_TRANSPORTS", "shm"}}}, [](Rank& self) {
        std::array<float, 48> in{};
        std::array<float, 48> out{};
        const auto allocations_of_calls = [&] {
            const size_t before = allocations();
            for (size_t i = 0; i < 200; ++i) {
                const size_t count = 1 + i % 16;
                // Each rank in turn keeps the others waiting for long enough to sleep.
                const auto dawdle = [&] {
                    if (i < 12 && i % 3 == static_cast<size_t>(self.rank)) std::this_thread::sleep_for(10ms);
                };
                dawdle();
                REQUIRE_OK(comm_barrier(self.comm));
                dawdle();
                REQUIRE_OK(comm_allreduce(in.data(), out.data(), count, COMM_FLOAT32, COMM_SUM, self.comm, nullptr));
                REQUIRE_OK(comm_broadcast(in.data(), out.data(), count, COMM_FLOAT32, 1, self.comm, nullptr));
                dawdle();
                REQUIRE_OK(comm_allgather(in.data(), out.data(), count, COMM_FLOAT32, self.comm, nullptr));
            }
            return allocations() - before;
        };
        CHECK_MESSAGE(allocations_of_calls() > 0, "the first calls size the schedule, unless nothing is being counted");
        CHECK(allocations_of_calls() == 0);
    });
}

TEST_CASE("a send that runs out of memory says so") {
    for (size_t nth = 1; nth <= 4; ++nth) {
        harness::run({1}, [&](Rank& self) {
            const int32_t value = 1;
            failing_allocation() = allocations() + nth;
            const comm_status_t status = comm_send(&value, 1, COMM_INT32, 0, 0, self.comm, nullptr);
            failing_allocation() = 0;
            REQUIRE_ERROR(status, COMM_ERR_SYSTEM, "out of memory");
        });
    }
}

TEST_CASE("an idle library takes no processor time, even with a request that waits") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        const auto require_idle = [] {
            const auto seconds = [](const rusage& used) {
                return static_cast<double>(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
                       static_cast<double>(used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
            };
            std::this_thread::sleep_for(50ms);
            const rusage before = usage();
            std::this_thread::sleep_for(400ms);
            CHECK(seconds(usage()) - seconds(before) < 0.02);
            CHECK(usage().ru_nvcsw - before.ru_nvcsw < 20);
        };
        int32_t value = 1;
        finish(start_sum(&value, 1, self.comm));
        require_idle();

        if (self.rank == 1) self.barrier();
        comm_request_t request = start_sum(&value, 1, self.comm);
        if (self.rank == 0) {
            require_idle();
            self.barrier();
        }
        finish(request);
        CHECK(value == 4);
    });
}

TEST_CASE("hundreds of splits live at once, and leave nothing behind") {
    harness::run_processes({4}, [](Process& self) {
        rlimit usual{};
        REQUIRE(getrlimit(RLIMIT_NOFILE, &usual) == 0);
        usual.rlim_cur = 1024;
        REQUIRE(setrlimit(RLIMIT_NOFILE, &usual) == 0);
        const auto cycle = [&](int splits) {
            comm_t comm = nullptr;
            const comm_bootstrap_t bootstrap = self.bootstrap();
            REQUIRE_OK(comm_init_custom(&comm, &bootstrap, nullptr));
            std::vector<comm_t> parts(static_cast<size_t>(splits));
            for (int i = 0; comm_t& part : parts) {
                REQUIRE_OK(comm_split(comm, self.rank / (1 + i++ % 4), -self.rank, &part, nullptr));
            }
            for (comm_t part : parts) require_usable(part);
            CHECK(entries("/proc/self/task") < 10);
            CHECK(status_bytes("VmRSS:") < 256 << 20);
            for (comm_t part : parts) REQUIRE_OK(comm_destroy(part));
            REQUIRE_OK(comm_destroy(comm));
        };
        cycle(1);
        const auto descriptors = entries("/proc/self/fd");
        cycle(300);
        CHECK(entries("/proc/self/fd") == descriptors);
    });
}

TEST_CASE("the library's own memory stays under 64 MiB a rank, for 8 ranks and 1 GiB") {
    for (const std::string transport : {"shm", "tcp"}) {
        INFO(transport);
        harness::run_processes({8, {{"COMM_TRANSPORTS", transport}}}, [](Process& self) {
            constexpr size_t count = (1 << 30) / sizeof(int32_t);
            int32_t* ones = mirrored_ones(count * sizeof(int32_t));
            const size_t before = status_bytes("VmRSS:");

            comm_t comm = nullptr;
            const comm_bootstrap_t bootstrap = self.bootstrap();
            REQUIRE_OK(comm_init_custom(&comm, &bootstrap, nullptr));
            REQUIRE_OK(comm_allreduce(ones, ones, count, COMM_INT32, COMM_MAX, comm, nullptr));
            REQUIRE_OK(comm_broadcast(ones, ones, count, COMM_INT32, 0, comm, nullptr));
            CHECK(status_bytes("VmHWM:") < before + (64 << 20));
            REQUIRE_OK(comm_destroy(comm));
        });
    }
}
