#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <new>
#include <span>
#include <utility>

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

// While it lives, the process's address space may grow by no more than `room`.
class AddressLimit {
public:
    explicit AddressLimit(size_t room = 0) {
        REQUIRE(getrlimit(RLIMIT_AS, &before_) == 0);
        const rlimit limit{status_bytes("VmSize:") + room, before_.rlim_max};
        REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
    }
    AddressLimit(const AddressLimit&) = delete;
    AddressLimit& operator=(const AddressLimit&) = delete;
    ~AddressLimit() { setrlimit(RLIMIT_AS, &before_); }

private:
    rlimit before_{};
};

ptrdiff_t entries(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

// A buffer whose elements repeat with a period that is no power of two. It lasts as long as the process.
class PeriodicBuffer {
public:
    static constexpr size_t period = size_t{61} * 16 * 1024;
    using Pattern = std::function<size_t(size_t index)>;

    // A mirrored one shows the same pages in every period, and so needs little memory.
    PeriodicBuffer(size_t count, bool mirrored) {
        constexpr size_t piece = period * sizeof(int32_t);
        const size_t bytes = (count + period - 1) / period * piece;
        void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(start != MAP_FAILED);
        elements_ = {static_cast<int32_t*>(start), count};
        distinct_ = mirrored ? period : count;
        if (!mirrored) return;
        const int file = memfd_create("mirror", 0);
        REQUIRE(ftruncate(file, piece) == 0);
        for (size_t at = 0; at < count; at += period) {
            void* const place = &elements_[at];
            REQUIRE(mmap(place, piece, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) ==
                    place);
        }
        close(file);
    }

    [[nodiscard]] int32_t* data() const { return elements_.data(); }

    void fill(const Pattern& pattern) const {
        const auto values = one_period(pattern);
        for (size_t at = 0; at < distinct_; at += period) {
            std::copy_n(values.begin(), std::min(period, distinct_ - at), &elements_[at]);
        }
    }

    void check(const Pattern& pattern) const {
        const auto values = one_period(pattern);
        for (size_t at = 0; at < distinct_; at += period) {
            const auto part = elements_.subspan(at, std::min(period, distinct_ - at));
            REQUIRE_MESSAGE(std::memcmp(part.data(), values.data(), part.size_bytes()) == 0, "after element ", at);
        }
    }

private:
    static std::vector<int32_t> one_period(const Pattern& pattern) {
        std::vector<int32_t> values(period);
        for (size_t index = 0; index < period; ++index) values[index] = static_cast<int32_t>(pattern(index));
        return values;
    }

    std::span<int32_t> elements_;
    size_t distinct_ = 0;
};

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

TEST_CASE("a blocking start on shared memory is not planned again, however many recordings take turns") {
    harness::run({2, {{"COMM_TRANSPORTS", "shm"}}}, [](Rank& self) {
        std::array<float, 64> in{};
        std::array<float, 64> out{};
        std::array<comm_persistent_t, 20> gathers{};
        const size_t before_recording = allocations();
        for (size_t count = 0; comm_persistent_t& gather : gathers) {
            const std::array counts{++count, size_t{1}};
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(
                comm_allgatherv(in.data(), out.data(), counts.data(), nullptr, COMM_FLOAT32, self.comm, nullptr));
            REQUIRE_OK(comm_group_end_persistent(&gather));
        }
        REQUIRE(allocations() > before_recording);
        const auto allocations_of_starts = [&] {
            const size_t before = allocations();
            for (int late = 0; late < 2; ++late) {  // for long enough that the other rank sleeps
                for (comm_persistent_t gather : gathers) {
                    if (self.rank == late) std::this_thread::sleep_for(5ms);
                    REQUIRE_OK(comm_start(gather, nullptr));
                }
            }
            return allocations() - before;
        };
        allocations_of_starts();
        CHECK(allocations_of_starts() < gathers.size() / 2);  // on a busy machine its first sleep may come only now
        for (comm_persistent_t gather : gathers) REQUIRE_OK(comm_persistent_free(gather));
    });
}

TEST_CASE("starts of several calls, and starts with a request, use their memory again") {
    harness::run({2, {{"COMM_TRANSPORTS", "shm"}}}, [](Rank& self) {
        int32_t sent = 0;
        int32_t received = 0;
        comm_persistent_t exchange = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_send(&sent, 1, COMM_INT32, 1 - self.rank, 0, self.comm, nullptr));
        REQUIRE_OK(comm_recv(&received, 1, COMM_INT32, 1 - self.rank, 0, self.comm, nullptr));
        REQUIRE_OK(comm_barrier(self.comm));
        REQUIRE_OK(comm_group_end_persistent(&exchange));
        const size_t before = allocations();
        constexpr int starts = 2000;
        for (sent = 0; sent < starts; ++sent) {
            comm_request_t request = nullptr;
            REQUIRE_OK(comm_start(exchange, sent % 2 == 0 ? &request : nullptr));
            if (request != nullptr) finish(request);
            if (received != sent) FAIL("the message differs");
        }
        CHECK(allocations() - before < starts / 4);  // the first starts make links, a thread and the requests
        REQUIRE_OK(comm_persistent_free(exchange));
    });
}

TEST_CASE("a blocking send and its receive allocate nothing") {
    harness::run({1}, [](Rank& self) {
        const auto allocations_of_messages = [&] {
            const size_t before = allocations();
            for (int32_t tag = 0; tag < 1000; ++tag) {
                int32_t received = -1;
                REQUIRE_OK(comm_send(&tag, 1, COMM_INT32, 0, tag, self.comm, nullptr));
                REQUIRE_OK(comm_recv(&received, 1, COMM_INT32, 0, tag, self.comm, nullptr));
                if (received != tag) FAIL("the message differs");
            }
            return allocations() - before;
        };
        CHECK(allocations_of_messages() > 0);
        CHECK(allocations_of_messages() == 0);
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

TEST_CASE("a group that meets the limit on address space fails, and so do its peers") {
    run_on_shm_and_tcp({2}, [](Rank& self) {
        if (self.rank == 1) {
            REQUIRE_ERROR(comm_barrier(self.comm), COMM_ERR_PEER_LOST, "rank 0", "out of memory");
            return self.barrier();
        }
        REQUIRE_OK(comm_group_start());
        for (int i = 0; i < 1000; ++i) REQUIRE_OK(comm_barrier(self.comm));
        comm_status_t status = COMM_OK;
        {
            const AddressLimit limit;
            void** hoard = nullptr;  // a list of all that is left
            for (size_t bytes = 2048; bytes > 0; bytes -= 8) {
                while (void* const more = std::malloc(bytes)) hoard = new (more) void*(hoard);
            }
            status = comm_group_end(nullptr);
            while (hoard != nullptr) std::free(static_cast<void*>(std::exchange(hoard, static_cast<void**>(*hoard))));
        }
        REQUIRE_ERROR(status, COMM_ERR_SYSTEM, "out of memory");
        self.barrier();
    });
}

TEST_CASE("a callback that gets no thread still runs, and is refused what would wait for itself") {
    // A thread that starts late would otherwise map a heap of its own just as the limit is being set, and pass it.
    const auto use_one_heap = [](int) { REQUIRE(mallopt(M_ARENA_MAX, 1) == 1); };  // NOLINT(concurrency-mt-unsafe)
    harness::run({.size = 1, .prepare = use_one_heap}, [](Rank& self) {
        struct Context {
            comm_t comm;
            std::array<comm_status_t, 2> statuses{};
            std::atomic<bool> ran{false};
        } context{self.comm};
        const comm_callback_t callback = [](void* pointer, comm_status_t) {
            auto& [comm, statuses, ran] = *static_cast<Context*>(pointer);
            statuses = {comm_destroy(comm), comm_barrier(comm)};
            ran = true;
        };
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_recv(nullptr, 0, COMM_INT32, 0, 0, self.comm, nullptr));
        REQUIRE_OK(comm_group_end(&request));
        REQUIRE_OK(comm_request_on_done(request, callback, &context));
        REQUIRE_OK(comm_barrier(self.comm));
        {
            const AddressLimit limit(1 << 20);  // too little for a stack
            comm_send(nullptr, 0, COMM_INT32, 0, 0, self.comm, nullptr);
            sleep_until([&] { return context.ran.load(); });
        }
        CHECK(context.statuses == std::array{COMM_ERR_SYSTEM, COMM_ERR_SYSTEM});
        REQUIRE_ERROR(comm_async_error(self.comm), COMM_ERR_SYSTEM, "no thread could be started");
        finish(request);
    });
}

TEST_CASE("a group takes calls and nested groups up to its limit, and refuses more at once") {
    harness::run({1}, [](Rank& self) {
        const auto send = [&] { return comm_send(nullptr, 0, COMM_INT32, 0, 0, self.comm, nullptr); };
        comm_persistent_t sends = nullptr;
        REQUIRE_OK(comm_group_start());
        for (int i = 0; i < 2048; ++i) REQUIRE_OK(send());
        REQUIRE_OK(comm_group_end_persistent(&sends));

        REQUIRE_OK(comm_group_start());
        for (int i = 0; i < COMM_MAX_GROUP_CALLS / 2048; ++i) REQUIRE_OK(comm_start(sends, nullptr));
        REQUIRE_ERROR(send(), COMM_ERR_ARGUMENT, "limit of 4194304 calls");
        REQUIRE_ERROR(comm_barrier(self.comm), COMM_ERR_ARGUMENT, "limit of 4194304 calls");
        REQUIRE_ERROR(comm_start(sends, nullptr), COMM_ERR_ARGUMENT, "limit of 4194304 calls");
        REQUIRE_OK(comm_persistent_free(sends));
        REQUIRE_ERROR(comm_group_end_persistent(&sends), COMM_ERR_ARGUMENT, "was refused");
        require_usable(self.comm);

        int open = 0;
        while (comm_group_start() == COMM_OK) ++open;
        CHECK(open == COMM_MAX_GROUP_CALLS + 1);
        REQUIRE_ERROR(comm_group_start(), COMM_ERR_ARGUMENT, "4194304 groups");
        while (comm_group_end(nullptr) == COMM_OK) --open;
        CHECK(open == 0);
    });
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

// Only the last rank has real memory. Each of its elements starts wrong, so each must arrive, and in its place.
// The others' are mirrored, which a maximum bears: taking it twice changes nothing.
TEST_CASE("8 ranks reduce and broadcast a long buffer rightly, with under 64 MiB a rank of the library's own memory") {
    harness::run_processes({8}, [](Process& self) {
        const size_t count = (size_t{std::getenv("SOAK") != nullptr ? 1024U : 256U} << 20) / sizeof(int32_t);
        const auto rank = static_cast<size_t>(self.rank);
        const PeriodicBuffer buffer(count, rank != 7);
        const auto input = [&](size_t index) { return 8 * index + (rank == 7 ? 0 : 1 + (rank + index) % 7); };
        const auto maximum = [](size_t index) { return 8 * index + 7; };
        const auto broadcast = [](size_t index) { return 2 * index; };
        buffer.fill(input);
        const size_t before = status_bytes("VmRSS:");

        for (const char* const transport : {"shm", "tcp"}) {
            INFO(std::string(transport));
            setenv("COMM_TRANSPORTS", transport, 1);
            comm_t comm = nullptr;
            const comm_bootstrap_t bootstrap = self.bootstrap();
            REQUIRE_OK(comm_init_custom(&comm, &bootstrap, nullptr));
            buffer.fill(input);
            REQUIRE_OK(comm_allreduce(buffer.data(), buffer.data(), count, COMM_INT32, COMM_MAX, comm, nullptr));
            buffer.check(maximum);
            if (rank == 0) buffer.fill(broadcast);
            REQUIRE_OK(comm_broadcast(buffer.data(), buffer.data(), count, COMM_INT32, 0, comm, nullptr));
            buffer.check(broadcast);
            CHECK(status_bytes("VmHWM:") < before + (64 << 20));
            REQUIRE_OK(comm_destroy(comm));
        }
    });
}
