// Jobs on several hosts, with networks as people really have them.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "tests/faults/faults.hpp"
#include "tests/faults/hosts.hpp"

using namespace faults;

TEST_SUITE_BEGIN("network");

namespace {

constexpr int per_host = 2;

void check_working(const Process& self, Comm& comm) {
    exercise(comm);
    for (int peer = 0; peer < self.size; ++peer) {
        const std::string expected = peer == self.rank                         ? "self"
                                     : peer / per_host == self.rank / per_host ? "shm"
                                                                               : "tcp";
        CHECK(comm_get_transport(comm, peer) == expected);
    }
    REQUIRE_OK(comm.destroy());
}

// Runs two ranks on each host. They meet through `root`, if it is given, as ranks started by hand do.
void check_job(const Hosts& hosts, int count, const std::string& root = "",
               const std::function<void(int host)>& prepare = {}) {
    harness::run_processes({.size = per_host * count}, [&](Process& self) {
        hosts.enter(self.rank / per_host);
        if (prepare) prepare(self.rank / per_host);
        Comm comm;
        setenv("RANK", std::to_string(self.rank).c_str(), 1);
        setenv("WORLD_SIZE", std::to_string(self.size).c_str(), 1);
        setenv("COMM_ROOT", root.c_str(), 1);
        REQUIRE_OK(root.empty() ? comm.init(self) : comm_init(&comm.handle, nullptr));
        check_working(self, comm);
    });
}

void add_ipv6(const Hosts& hosts, int host) {
    hosts.run(host, fmt::format("ip address add fd07::{}/64 dev eth0 nodad", host + 1));
}

void add_interface(const Hosts& hosts, int host, const std::string& name, const std::string& address) {
    hosts.run(host, fmt::format("ip link add name {0} up type bridge; ip address add {1} dev {0}", name, address));
}

// Each rank has a host. After the partition those of `winners` go on, and the rest must not.
void check_partition(int size, const std::vector<int>& side, const std::vector<int>& winners, int killed = -1,
                     const std::string& verdict = "drop") {
    const Hosts hosts(size);
    const Tally step;
    const int living = killed < 0 ? size : size - 1;
    harness::run_processes({.size = size, .victims = {killed}}, [&](Process& self) {
        hosts.enter(self.rank);
        const Comm parent(self);
        Comm comm;
        comm.copy(parent, "3s");
        REQUIRE_OK(sum(comm));
        self.barrier();
        if (self.rank == killed) die();
        if (killed >= 0) await_failure(comm);
        step.meet(living);
        if (self.rank == side.front()) hosts.partition(side, verdict);
        step.meet(2 * living);
        // A rejection ends a dial at once, and otherwise only the timeout can tell.
        const comm_status_t failure = sum(comm);
        const bool lost = killed >= 0 || (verdict != "drop" && failure == COMM_ERR_PEER_LOST);
        REQUIRE_ERROR(failure, lost ? COMM_ERR_PEER_LOST : COMM_ERR_TIMEOUT, "cut off");

        Comm survivors;
        const comm_status_t status = comm_shrink(comm, &survivors.handle, nullptr);
        if (std::ranges::count(winners, self.rank) > 0) {
            REQUIRE_OK(status);
            check_survivors(survivors, self.rank, winners);
        } else {
            REQUIRE_ERROR(status, COMM_ERR_PEER_LOST, "cannot shrink", "no majority");
        }
        step.meet(3 * living);
        comm_abort(parent);  // or its destroy may wait for an acknowledgement that was cut off
    });
}

}  // namespace

TEST_CASE("ranks use shm within a host and tcp between hosts" * NEEDS_HOSTS) {
    on_hosts(3, [](const Hosts& hosts) { check_job(hosts, 3); });
}

TEST_CASE("a host's own name may resolve to 127.0.1.1" * NEEDS_HOSTS) {
    on_hosts(2, [](const Hosts& hosts) {
        check_job(hosts, 2, "node0:29500", [](int host) {
            overlay_file("/etc/hosts",
                         fmt::format("127.0.1.1 node{}\n{} node{}\n", host, Hosts::address(1 - host), 1 - host));
        });
    });
}

TEST_CASE("hosts may share a name, and one host's ranks may differ in theirs" * NEEDS_HOSTS) {
    on_hosts(2, [](const Hosts& hosts) {
        check_job(hosts, 2, "", [](int /*host*/) { set_host_name("localhost"); });
        check_job(hosts, 2, "", [](int /*host*/) { set_host_name(fmt::format("container{}", getpid())); });
    });
}

// With one port for all, the bridge's address leads to a rank of the same job, but to the wrong one.
TEST_CASE("every host may have a bridge with the same address, whatever it is called" * NEEDS_HOSTS) {
    side_by_side(2, [](size_t index) {
        const Hosts hosts(3);
        for (int host = 0; host < 3; ++host)
            add_interface(hosts, host, index == 0 ? "docker0" : "apps0", "172.17.0.1/16");
        setenv("COMM_PORT_RANGE", "40000-40001", 1);
        check_job(hosts, 3);
    });
}

TEST_CASE("a host's first address may be a black hole, or belong to another host of the job" * NEEDS_HOSTS) {
    on_hosts(3, [](const Hosts& hosts) {
        for (int host = 0; host < 3; ++host) add_ipv6(hosts, host);
        add_interface(hosts, 1, "aaa0", "10.7.0.99/32");
        hosts.run(1,
                  "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; "
                  "add rule ip t c ip daddr 10.7.0.99 drop'");
        add_interface(hosts, 2, "aaa0", "fd08::1/128");
        hosts.run(1, "ip address add fd08::1/128 dev lo");
        hosts.run(0, "ip route add fd08::1 via fd07::2");
        setenv("COMM_PORT_RANGE", "40000-40001", 1);
        check_job(hosts, 3);
    });
}

TEST_CASE("one host may have IPv6 only" * NEEDS_HOSTS) {
    side_by_side(2, [](size_t only) {
        const Hosts hosts(2);
        for (int host = 0; host < 2; ++host) add_ipv6(hosts, host);
        hosts.run(static_cast<int>(only), "ip -4 address flush dev eth0; ip -4 address flush dev lo");
        check_job(hosts, 2, "[fd07::1]:29500");
    });
}

TEST_CASE("hosts may list the families in different orders" * NEEDS_HOSTS) {
    on_hosts(2, [](const Hosts& hosts) {
        add_ipv6(hosts, 0);
        hosts.run(
            1,
            "ip link add link eth0 name aaa0 up type macvlan mode bridge || ip link add name aaa0 up type bridge; "
            "ip address add fd07::2/64 dev aaa0 nodad");
        check_job(hosts, 2, "node0:29500", [](int host) {
            overlay_file("/etc/hosts",
                         host == 0 ? "10.7.0.1 node0\nfd07::1 node0\n" : "fd07::1 node0\n10.7.0.1 node0\n");
        });
    });
}

TEST_CASE("hosts with no family in common fail at once, with the addresses that were tried" * NEEDS_HOSTS) {
    on_hosts(2, [](const Hosts& hosts) {
        add_ipv6(hosts, 1);
        hosts.run(1, "ip -4 address flush dev eth0");
        harness::run_processes({.size = 2}, [&](Process& self) {
            hosts.enter(self.rank);
            Comm comm;
            REQUIRE_ERROR(comm.init(self), COMM_ERR_PEER_LOST, named(1 - self.rank), "cannot connect to port",
                          self.rank == 0 ? "fd07::2" : "10.7.0.1", "unreachable");
        });
    });
}

TEST_CASE("a job passes a firewall that opens only COMM_PORT_RANGE, and restarts at once on its ports" * NEEDS_HOSTS) {
    on_hosts(2, [](const Hosts& hosts) {
        for (int host = 0; host < 2; ++host) {
            hosts.run(host,
                      "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; }; "
                      "add rule inet t c tcp flags syn / syn,ack tcp dport != { 29500, 29600-29601 } drop'");
        }
        setenv("COMM_PORT_RANGE", "29600-29601", 1);
        for (int start = 0; start < 3; ++start) check_job(hosts, 2, "10.7.0.1:29500");
    });
}

TEST_CASE("a host with too few ports fails every host's init, and says so" * NEEDS_HOSTS) {
    on_hosts(2, [](const Hosts& hosts) {
        harness::run_processes({.size = 3, .environment = {{"COMM_PORT_RANGE", "29600-29600"}}}, [&](Process& self) {
            hosts.enter(self.rank == 0 ? 0 : 1);
            Comm comm;
            REQUIRE_ERROR(comm.init(self), COMM_ERR_SYSTEM, "every port of COMM_PORT_RANGE=29600-29600 is taken");
        });
    });
}

TEST_CASE("lost packets change no result, and no orderly end into a failure" * NEEDS_HOSTS) {
    side_by_side(3, [](size_t /*index*/) {
        const Hosts hosts(3);
        hosts.lose_packets(3);
        check_job(hosts, 3);
    });
}

TEST_CASE("a host's death is named on the other hosts, which go on" * NEEDS_HOSTS) {
    on_hosts(3, [](const Hosts& hosts) {
        harness::run_processes({.size = 6, .victims = {0, 1}}, [&](Process& self) {
            hosts.enter(self.rank / per_host);
            const Comm comm(self);
            if (self.rank < 2) signal_after(SIGKILL, 20ms);
            REQUIRE_ERROR(sum_until_failure(comm, 100'000), COMM_ERR_PEER_LOST, "(node0, pid ", "is lost");
            if (self.rank < 2) idle();
            Comm survivors;
            REQUIRE_OK(comm_shrink(comm, &survivors.handle, nullptr));
            check_survivors(survivors, self.rank, {2, 3, 4, 5});
        });
    });
}

TEST_CASE("destroy fails if a message that was sent never got through" * NEEDS_HOSTS) {
    on_hosts(2, [](const Hosts& hosts) {
        harness::run_processes({.size = 2}, [&](Process& self) {
            hosts.enter(self.rank);
            const Comm parent(self);
            Comm comm;
            comm.copy(parent, "3s");
            exercise(comm);
            self.barrier();
            if (self.rank == 0) {
                hosts.unplug(1);
                REQUIRE_OK(comm_send(&self.rank, 1, COMM_INT32, 1, 0, comm, nullptr));
                REQUIRE_ERROR(comm.destroy(), COMM_ERR_TIMEOUT, "destroy", named(1), "cut off");
            }
            self.barrier();
            comm_abort(parent);  // or its destroy may wait for an acknowledgement that was cut off
        });
    });
}

TEST_CASE("after a partition only a majority goes on, or exactly half with the lowest rank" * NEEDS_HOSTS) {
    const std::array<std::function<void()>, 6> partitions{
        [] { check_partition(3, {0}, {1, 2}); },
        [] { check_partition(5, {1, 4}, {0, 2, 3}); },
        [] { check_partition(4, {1, 2}, {0, 3}); },
        // The side with the dead rank's host knows of its exit, and so is half of the rest, with the lowest.
        [] { check_partition(5, {1, 4, 0}, {1, 4}, 0); },
        // Here that side lacks the lowest, and the other side cannot know that it is half.
        [] { check_partition(5, {2, 3, 4}, {}, 4); },
        // Ranks 0 and 3 have no connection yet, and the firewall's answer to a dial is not that of an exit.
        [] { check_partition(6, {0, 1, 2}, {0, 1, 2}, -1, "reject"); },
    };
    side_by_side(partitions.size(), [&](size_t index) { partitions[index](); });
}

TEST_SUITE_END();
