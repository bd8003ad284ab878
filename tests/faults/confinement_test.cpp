// Ranks in containers and under limits.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "tests/faults/faults.hpp"
#include "tests/faults/hosts.hpp"

using namespace faults;

TEST_SUITE_BEGIN("confinement");

namespace {

void check_shared_memory(Process& self) {
    Comm comm(self);
    exercise(comm);
    CHECK(comm_get_transport(comm, (self.rank + 1) % self.size) == std::string("shm"));
    REQUIRE_OK(comm.destroy());
}

void deny(unsigned system_call) {
    std::array<sock_filter, 4> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
    const sock_fprog program{code.size(), code.data()};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

rlim_t open_descriptors() {
    return static_cast<rlim_t>(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {})) - 1;
}

void limit_descriptors(rlim_t spare) {
    const rlimit limit{open_descriptors() + spare, open_descriptors() + spare};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

int lines_in(const std::string& path) {
    std::ifstream file(path);
    return static_cast<int>(std::count(std::istreambuf_iterator<char>(file), {}, '\n'));
}

}  // namespace

TEST_CASE("shared memory works where /dev/shm is tiny or missing" * NEEDS_HOSTS) {
    side_by_side(2, [](size_t index) {
        const Hosts hosts(1);
        hosts.enter(0);
        REQUIRE(mount("none", index == 0 ? "/dev/shm" : "/dev", "tmpfs", 0, "size=4k") == 0);
        harness::run_processes({.size = 3}, check_shared_memory);
    });
}

TEST_CASE("shared memory works where process_vm_readv is denied") {
    harness::run_processes({.size = 3}, [](Process& self) {
        deny(SYS_process_vm_readv);
        REQUIRE(process_vm_readv(getpid(), nullptr, 0, nullptr, 0, 0) == -1);
        check_shared_memory(self);
    });
}

TEST_CASE("a pair that cannot share memory takes TCP") {
    harness::run_processes({.size = 3}, [](Process& self) {
        if (self.rank == 2) deny(SYS_memfd_create);
        const Comm comm(self);
        REQUIRE_OK(sum(comm, 100'000));
        if (self.rank < 2) CHECK(comm_get_transport(comm, 1 - self.rank) == std::string("shm"));
        CHECK(comm_get_transport(comm, self.rank == 2 ? 1 : 2) == std::string("tcp"));
    });
}

TEST_CASE("shared memory works between user and PID namespaces, where every rank is process 1" * NEEDS_HOSTS) {
    harness::run_processes({.size = 3}, [](Process& self) {
        REQUIRE(enter_user_namespace(CLONE_NEWPID));
        const pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            REQUIRE(getpid() == 1);
            return check_shared_memory(self);
        }
        int status = 1;
        waitpid(child, &status, 0);
        _exit(status == 0 ? 0 : 1);
    });
}

// A rank that spun until it lost the core would use a millisecond or more of it for each barrier.
TEST_CASE("ranks that are confined to one core give it up as they wait") {
    run_on_each_transport({.size = 4}, [core = static_cast<size_t>(sched_getcpu())](Process& self) {
        cpu_set_t one{};
        CPU_SET(core, &one);
        REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
        const Comm comm(self);
        exercise(comm);
        const std::clock_t start = std::clock();
        for (int call = 0; call < 200; ++call) REQUIRE_OK(comm_barrier(comm));
        CHECK(std::clock() - start < 200 * CLOCKS_PER_SEC / 1000);
    });
}

TEST_CASE("whatever one rank's descriptor limit is, the job works or every rank names the limit") {
    on_each_transport([] {
        const Tally worked;
        const Tally failed;
        for (const rlim_t spare : {0U, 1U, 2U, 3U, 6U, 12U, 18U, 19U, 20U, 21U, 22U, 24U, 64U}) {
            INFO("spare descriptors: ", spare);
            harness::run_processes({.size = 4}, [&](Process& self) {
                if (self.rank == 1) limit_descriptors(spare);
                Comm comm;
                std::array<Comm, 4> parts;
                const auto works_everywhere = [&](comm_status_t status) {
                    if (status != COMM_OK) REQUIRE_ERROR(status, COMM_ERR_SYSTEM, "ulimit -n");
                    return std::ranges::count(self.allgather(status), COMM_OK) == self.size;
                };
                bool works = works_everywhere(comm.init(self));
                for (Comm& part : parts) {
                    works = works && works_everywhere(comm_split(comm, 0, 0, &part.handle, nullptr)) &&
                            works_everywhere(sum(part, 10'000));
                }
                (works ? worked : failed).add();
            });
        }
        CHECK(worked.count() >= 4);
        CHECK(failed.count() >= 4);
    });
}

TEST_CASE("a shrink goes on without the rank that has no descriptor for a link, and keeps its peers") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        const Comm comm(self);
        if (self.rank == 1) limit_descriptors(0);
        self.barrier();
        Comm survivors;
        if (self.rank == 1) {
            REQUIRE_ERROR(comm_shrink(comm, &survivors.handle, nullptr), COMM_ERR_SYSTEM, named(1), "ulimit -n");
        } else {
            REQUIRE_OK(comm_shrink(comm, &survivors.handle, nullptr));
            check_survivors(survivors, self.rank, {0, 2});
        }
        self.barrier();
    });
}

TEST_CASE("a rank that fails at the very end of a split gives its peers the cause") {
    run_on_each_transport({}, [](Process& self) {
        const Comm comm(self);
        const std::string trace = "/proc/self/fd/" + std::to_string(memfd_create("trace", 0));
        comm_config_t config = COMM_CONFIG_INIT;
        if (self.rank == 1) {
            config.trace = trace.c_str();  // whose thread cannot start
            for (const unsigned system_call : {unsigned{SYS_clone}, unsigned{SYS_clone3}}) deny(system_call);
        }
        Comm part;
        const comm_status_t status = comm_split(comm, 0, 0, &part.handle, &config);
        REQUIRE_ERROR(status == COMM_OK ? comm_barrier(part) : status, COMM_ERR_SYSTEM, named(1), "not permitted");
        self.barrier();
    });
}

TEST_CASE("when all ranks are killed, nothing is left on the host" * NEEDS_HOSTS) {
    on_hosts(1, [](const Hosts& hosts) {
        hosts.enter(0);
        REQUIRE(unshare(CLONE_NEWIPC) == 0);
        const std::array folders{"/dev/shm", "/tmp", "/run"};
        for (const char* const folder : folders) REQUIRE(mount("none", folder, "tmpfs", 0, nullptr) == 0);
        on_each_transport([] {
            const std::string failures = harness::failures_of({.size = 3}, [](Process& self) {
                const Comm comm(self);
                exercise(comm);
                self.barrier();
                die();
            });
            for (const std::string rank : {"0", "1", "2"}) {
                CHECK(failures.find("rank " + rank + " of 3 died of signal 9") != std::string::npos);
            }
        });
        for (const char* const folder : folders) CHECK(std::filesystem::is_empty(folder));
        for (const char* const table : {"/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/self/net/unix"}) {
            CHECK(lines_in(table) <= 1);
        }
        hosts.run(0, "test -z \"$(ss -Hltn)\"");
    });
}

TEST_CASE("the stated limits on ranks and bytes are refused at once") {
    harness::run_processes({.size = 2}, [](Process& self) {
        Comm comm;
        comm_bootstrap_t too_many = self.bootstrap();
        too_many.size = COMM_MAX_RANKS + 1;
        REQUIRE_ERROR(comm_init_custom(&comm.handle, &too_many, nullptr), COMM_ERR_ARGUMENT, "65537", "65536");
        REQUIRE_OK(comm.init(self));
        std::array<float, 2> values{};
        for (const size_t count : {COMM_MAX_BYTES / sizeof(float) + 1, SIZE_MAX / sizeof(float) + 2, SIZE_MAX}) {
            REQUIRE_ERROR(comm_allreduce(values.data(), values.data(), count, COMM_FLOAT32, COMM_SUM, comm, nullptr),
                          COMM_ERR_ARGUMENT, "count");
            REQUIRE_ERROR(comm_send(values.data(), count, COMM_FLOAT32, 0, 0, comm, nullptr), COMM_ERR_ARGUMENT,
                          "count");
        }
        REQUIRE_ERROR(
            comm_allgather(&values.front(), &values.back(), COMM_MAX_BYTES / 2 + 1, COMM_UINT8, comm, nullptr),
            COMM_ERR_ARGUMENT, "sendcount");
        void* memory = nullptr;
        REQUIRE_ERROR(comm_mem_alloc(COMM_MAX_BYTES + 1, COMM_HOST, &memory), COMM_ERR_ARGUMENT, "bytes");
        REQUIRE_OK(sum(comm));
    });
}

TEST_SUITE_END();
