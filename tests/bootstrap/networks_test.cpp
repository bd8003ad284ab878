// Two hosts, each a network namespace with its own /etc/hosts, joined by a cable.
#include <netdb.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <fstream>

#include "lib/net/socket.hpp"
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
const std::string link_local = "ip addr add fe80::$N/64 dev cable nodad";

// Interfaces that sort before the cable and lead nowhere, each with an address of that pattern, in which $I counts
// them.
std::string dead_ends(int count, const std::string& address) {
    return fmt::format(
        "for I in $(seq {}); do echo link add a$I up type veth peer name z$I; echo addr add {} dev a$I; done | ip -b -",
        count, address);
}

bool lacks_ipv6() { return unavailable() || access("/proc/net/if_inet6", F_OK) != 0; }

void init_with_own_allgather(Process& self) {
    const comm_bootstrap_t bootstrap = self.bootstrap();
    comm_t comm = nullptr;
    REQUIRE_OK(comm_init_custom(&comm, &bootstrap, nullptr));
    check_and_destroy(comm, self.rank, 2);
}

harness::Job job_at(const char* master) {
    return by_hand(2, 29500, {{"MASTER_ADDR", master}, {"COMM_TIMEOUT", "1min"}});
}

}  // namespace

TEST_CASE("rank 0's own name may resolve to 127.0.1.1" * doctest::skip(unavailable())) {
    harness::run_processes(job_at("head"), [](Process& self) {
        become_host(self, ipv4, self.rank == 0 ? "127.0.1.1 head\n" : "10.7.0.1 head\n");
        init_both_ways(self);
    });
}

TEST_CASE("hosts may have IPv6 only" * doctest::skip(lacks_ipv6())) {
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

TEST_CASE("the address that leads to a host may be any of its own" * doctest::skip(unavailable())) {
    const std::string on_loopback =
        "ip addr add 10.7.0.$N/32 dev lo && ip route add 10.7.0.0/24 dev cable src 10.7.0.$N";
    const std::string second = "ip addr add 10.8.$N.1/24 dev cable && " + ipv4;
    for (const std::string& layout : {on_loopback, second, dead_ends(12, "10.8.$N.$I/32") + " && " + ipv4}) {
        CAPTURE(layout);
        harness::run_processes(job_at("10.7.0.1"), [&](Process& self) {
            become_host(self, layout, "");
            init_with_own_allgather(self);
            init_both_ways(self);
        });
    }
}

TEST_CASE("hosts may have link-local addresses only, on several links" * doctest::skip(lacks_ipv6())) {
    // The cable's index differs between the hosts.
    const std::string layout = link_local + " && " + dead_ends(1, "fe80::a:$N/64 nodad");
    for (const char* master : {"fe80::1%cable", "fe80::1"}) {
        harness::run_processes(job_at(master), [&](Process& self) {
            become_host(self, layout, "");
            init_with_own_allgather(self);
            init_both_ways(self);
        });
    }
}

TEST_CASE("ranks link on an address that they met on and would not have offered" * doctest::skip(lacks_ipv6())) {
    const std::string many = "for I in $(seq 40); do echo addr add 10.8.$N.$I/32 dev cable; done | ip -b - && " + ipv4;
    const std::string better = link_local + " && ip addr add 10.8.$N.1/32 dev cable";
    for (const auto& layout : {std::pair(many, "10.7.0.1"), std::pair(better, "fe80::1%cable")}) {
        CAPTURE(layout.first);
        harness::run_processes(job_at(layout.second), [&](Process& self) {
            become_host(self, layout.first, "");
            init_and_check(self.rank, 2);

            // As a framework's ranks are, which have met at its store.
            const comm::Descriptor store = comm::listen_on(7000);
            self.barrier();
            addrinfo* found = nullptr;
            REQUIRE(getaddrinfo(layout.second, "7000", nullptr, &found) == 0);
            const auto client = comm::Descriptor::from([&] { return socket(found->ai_family, SOCK_STREAM, 0); });
            CHECK(connect(client.get(), found->ai_addr, found->ai_addrlen) == 0);
            freeaddrinfo(found);
            init_with_own_allgather(self);
        });
    }
}

TEST_CASE("hosts may know each other only by translated addresses" *
          doctest::skip(unavailable() || std::system("command -v nft >/dev/null") != 0)) {
    // Each has 10.8.N.1, and is 10.7.0.N to the other, as with a cloud's public addresses.
    const std::string layout =
        "ip addr add 10.8.$N.1/32 dev cable && ip link set cable address 02:00:00:00:00:0$N && "
        "ip route add 10.7.0.0/24 dev cable && "
        "ip neigh add 10.7.0.$((3 - N)) lladdr 02:00:00:00:00:0$((3 - N)) dev cable && "
        "nft \"table ip t { chain i { type filter hook prerouting priority 0; iif cable ip daddr set 10.8.$N.1; }; "
        "chain o { type filter hook postrouting priority 0; oif cable ip saddr set 10.7.0.$N; }; }\"";
    harness::run_processes(job_at("10.7.0.1"), [&](Process& self) {
        become_host(self, layout, "");
        init_and_check(self.rank, 2);
    });
}

TEST_CASE("COMM_SOCKET_IFNAME keeps ranks off the network that they met on" * doctest::skip(unavailable())) {
    harness::Job job = job_at("10.7.0.1");
    job.environment["COMM_SOCKET_IFNAME"] = "a1";
    job.environment["COMM_TIMEOUT"] = "2s";
    harness::run_processes(job, [](Process& self) {
        become_host(self, ipv4 + " && " + dead_ends(1, "10.8.$N.1/32"), "");
        comm_t comm = nullptr;
        CHECK(comm_init(&comm, nullptr) != COMM_OK);
    });
}

TEST_CASE("under a launcher the ranks meet on the host that is named, wherever rank 0 is" *
          doctest::skip(unavailable())) {
    // The last name is of neither host, yet leads to rank 0's, as that of a NAT does.
    for (const char* master : {"10.7.0.1", "10.7.0.2", "head"}) {
        CAPTURE(master);
        harness::Job job = job_at(master);
        job.environment.insert({{"TORCHELASTIC_RUN_ID", "none"}, {"LOCAL_RANK", "0"}});
        harness::run_processes(job, [](Process& self) {
            become_host(self, ipv4, self.rank == 0 ? "10.7.0.9 head\n" : "10.7.0.1 head\n");
            for (int start = 0; start < 3; ++start) init_and_check(self.rank, 2);
        });
    }
}
