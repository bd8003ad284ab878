#include <sched.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <internal/cgroup.hpp>

#include "tools/doctor/files.hpp"
#include "tools/doctor/host.hpp"

namespace comm::doctor {
namespace {

constexpr rlim_t kib = 1024;
// Every link pins frames and holds descriptors. These serve a few dozen peers.
constexpr rlim_t enough_memlock = 256 * kib * kib;
constexpr rlim_t enough_descriptors = 1024;

void check_memlock(Findings& findings) {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) return findings.fact("memlock      unlimited");
    findings.fact("memlock      {} KiB{}", limit.rlim_cur / kib, has_rdma_device() ? "" : " (only RDMA needs more)");
    if (limit.rlim_cur >= enough_memlock || !has_rdma_device()) return;
    findings.problem("the memlock limit is too low for RDMA, so pairs may fall back to tcp",
                     "ulimit -l unlimited; LimitMEMLOCK=infinity for a service such as slurmd; --ulimit memlock=-1 "
                     "for a container");
}

void check_descriptors(Findings& findings) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    findings.fact("descriptors  {} (hard limit {})", limit.rlim_cur, limit.rlim_max);
    if (limit.rlim_cur >= enough_descriptors) return;
    findings.problem("the descriptor limit leaves room for few peers",
                     limit.rlim_max >= enough_descriptors
                         ? fmt::format("ulimit -n {}", limit.rlim_max)
                         : "raise nofile in /etc/security/limits.conf; --ulimit nofile=65536 for a container");
}

// Ranks are siblings. A child reading its parent needs the same permission, whereas a parent may always read its child.
bool may_read_other_processes() {
    const pid_t parent = getpid();
    char byte = 0;
    const pid_t child = fork();
    if (child == 0) {
        const iovec place{&byte, 1};
        _exit(process_vm_readv(parent, &place, 1, &place, 1, 0) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

void check_single_copy(Findings& findings) {
    if (may_read_other_processes()) return findings.fact("single copy  process_vm_readv is allowed");
    const std::string scope = first_line("/proc/sys/kernel/yama/ptrace_scope");
    findings.fact(
        "single copy  process_vm_readv is denied, by {}; buffers from comm_mem_alloc need no permission",
        scope.empty() || scope == "0" ? "a seccomp or security profile" : "kernel.yama.ptrace_scope=" + scope);
}

void check_cores(Findings& findings) {
    std::array<cpu_set_t, 8> allowed{};
    sched_getaffinity(0, sizeof allowed, allowed.data());
    const std::vector<cgroup::CpuQuota> quotas = cgroup::cpu_quotas();
    findings.fact("cores        {} of {}{}", CPU_COUNT_S(sizeof allowed, allowed.data()), sysconf(_SC_NPROCESSORS_ONLN),
                  quotas.empty() ? "" : fmt::format(", under a cgroup quota of {:g}", quotas.front().cores));
}

}  // namespace

void list_limits(Findings& findings) {
    findings.topic("Limits");
    check_memlock(findings);
    check_descriptors(findings);
    check_single_copy(findings);
    check_cores(findings);
}

}  // namespace comm::doctor
