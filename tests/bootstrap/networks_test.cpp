// Two hosts, each a network namespace with its own /etc/hosts, joined by a cable.
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <fstream>

#include "tests/bootstrap/support.hpp"

using namespace support;

namespace {

bool unavailable() { return !isolated() || std::system("command -v ip >/dev/null") != 0; }

void shell(const std::string& command) { REQUIRE_MESSAGE(std::system(command.c_str()) == 0, command); }

// `addresses` are shell commands, in which $N is 1 on rank 0's host and 2 on the other.
void become_host(Process& self, const std::string& addresses, const std::string& hosts_file) {
    REQUIRE(unshare(CLONE_NEWNET | CLONE_NEWNS) == 0);
    std::string path = "/tmp/libcomm-hosts-XXXXXX";
    close(mkstemp(path.data()));
    std::ofstream(path) << hosts_file;
    REQUIRE(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
    CHECK(mount(path.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr) == 0);
    unlink(path.c_str());
    setenv("COMM_HOST_ID", std::to_string(self.rank).c_str(), 1);
    self.barrier();
    if (self.rank == 0) shell(fmt::format("ip link add cable type veth peer name cable netns {}", self.pid_of(1)));
    self.barrier();
    shell(fmt::format("N={}; ip link set lo up && ip link set cable up && {}", self.rank + 1, addresses));
    self.barrier();
}

void init_both_ways(Process& self) {
    init_and_check(self.rank, 2);
    comm_unique_id_t id{};
    if (self.rank == 1) REQUIRE_OK(comm_get_unique_id(&id));
    id = self.allgather(id)[1];
    comm_t comm = nullptr;
    REQUIRE_OK(comm_init_rank(&comm, 2, &id, self.rank, nullptr));
    check_and_destroy(comm, self.rank, 2);
}

const std::string ipv4 = "ip addr add 10.7.0.$N/24 dev cable";
const std::string ipv6 = "ip addr add fd07::$N/64 dev cable nodad";

harness::Job job_at(const char* master) { return by_hand(2, 29500, {{"MASTER_ADDR", master}}); }

}  // namespace

TEST_CASE("rank 0's own name may resolve to 127.0.1.1" * doctest::skip(unavailable())) {
    harness::run_processes(job_at("head"), [](Process& self) {
        become_host(self, ipv4, self.rank == 0 ? "127.0.1.1 head\n" : "10.7.0.1 head\n");
        init_both_ways(self);
    });
}

TEST_CASE("hosts may have IPv6 only" * doctest::skip(unavailable() || access("/proc/net/if_inet6", F_OK) != 0)) {
    for (const char* master : {"[fd07::1]", "head"}) {
        harness::run_processes(job_at(master), [](Process& self) {
            become_host(self, ipv6 + " && ip addr del 127.0.0.1/8 dev lo", "10.7.0.1 head\nfd07::1 head\n");
            init_both_ways(self);
        });
    }
}

TEST_CASE("an address that swallows packets, or that every host has, holds nothing up" * doctest::skip(unavailable())) {
    harness::Job job = job_at("head");
    job.environment["COMM_TIMEOUT"] = "15s";  // less than one attempt to connect may take
    harness::run_processes(job, [](Process& self) {
        setenv("RESOLV_MULTI", "on", 1);
        become_host(
            self,
            ipv4 +
                " && ip neigh add 10.7.0.3 lladdr 02:00:00:00:00:03 dev cable"
                " && ip link add a0 type veth peer name a1 && ip addr add 172.17.0.1/16 dev a0 && ip link set a0 up",
            "10.7.0.3 head\n172.17.0.1 head\n10.7.0.1 head\n");
        init_both_ways(self);
    });
}
