#include "tests/faults/hosts.hpp"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "tests/faults/faults.hpp"

namespace faults {
namespace {

bool write_file(const std::string& path, const std::string& text) {
    return static_cast<bool>(std::ofstream(path) << text << std::flush);
}

bool leave_the_network() { return unshare(CLONE_NEWNET) == 0 || enter_user_namespace(CLONE_NEWNET); }

// Not closed on exec, so that `ip` can be given it.
int current_network() { return open("/proc/self/ns/net", O_RDONLY); }  // NOLINT(android-cloexec-open)

bool succeeded(pid_t child) {
    int status = 1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool run_in(int network, const std::string& command) {
    const std::string script = "set -e; PATH=$PATH:/usr/sbin:/sbin; " + command;
    const pid_t child = fork();
    if (child == 0) {
        if (setns(network, CLONE_NEWNET) == 0) execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
        _exit(1);
    }
    return succeeded(child);
}

std::string filter(const std::string& rule) {
    return fmt::format(
        "nft 'add table inet test; add chain inet test in {{ type filter hook input priority 0; }}; "
        "add rule inet test in {}'",
        rule);
}

}  // namespace

bool can_make_hosts() {
    static const bool can = [] {
        const pid_t child = fork();
        if (child != 0) return succeeded(child);
        const std::string trial =
            "exec 2>/dev/null; ip link add name bridge0 type bridge; "
            "ip link add name port0 type veth peer name eth0; ";
        _exit(leave_the_network() && run_in(current_network(), trial + filter("drop")) ? 0 : 1);
    }();
    return can;
}

Hosts::Hosts(int count) : bridge_(leave_the_network() ? current_network() : -1) {
    REQUIRE(bridge_ >= 0);
    std::string wiring = "link add name bridge0 up type bridge\n";
    for (int host = 0; host < count; ++host) {
        REQUIRE(unshare(CLONE_NEWNET) == 0);
        hosts_.push_back(current_network());
        wiring +=
            fmt::format("link add name port{} master bridge0 up type veth peer name eth0 netns /proc/self/fd/{}\n",
                        host, hosts_.back());
    }
    REQUIRE(setns(bridge_, CLONE_NEWNET) == 0);
    REQUIRE(run_in(bridge_, fmt::format("echo '{}' | ip -batch -", wiring)));
    for (int host = 0; host < count; ++host) {
        run(host, fmt::format("ip link set lo up; ip address add {}/24 dev eth0; ip link set eth0 up", address(host)));
    }
}

Hosts::~Hosts() {
    close(bridge_);
    for (const int host : hosts_) close(host);
}

void Hosts::enter(int host) const {
    REQUIRE(setns(hosts_.at(static_cast<size_t>(host)), CLONE_NEWNET) == 0);
    REQUIRE(unshare(CLONE_NEWUTS | CLONE_NEWNS) == 0);
    REQUIRE(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
    set_host_name(fmt::format("node{}", host));
}

void Hosts::run(int host, const std::string& command) const {
    REQUIRE_MESSAGE(run_in(hosts_.at(static_cast<size_t>(host)), command), command);
}

void Hosts::partition(const std::vector<int>& side, const std::string& verdict) const {
    std::string addresses;
    for (const int host : side) addresses += (addresses.empty() ? "" : ", ") + address(host);
    for (int host = 0; host < std::ssize(hosts_); ++host) {
        const bool inside = std::ranges::count(side, host) > 0;
        run(host, filter(fmt::format("iifname eth0 ip saddr {} {{ {} }} ip protocol tcp {}", inside ? "!=" : "",
                                     addresses, verdict)));
    }
}

void Hosts::lose_packets(int percent) const {
    for (int host = 0; host < std::ssize(hosts_); ++host) {
        run(host, filter(fmt::format("iifname eth0 numgen random mod 100 < {} counter drop", percent)));
    }
}

void Hosts::unplug(int host) const { REQUIRE(run_in(bridge_, fmt::format("ip link set port{} nomaster", host))); }

void on_hosts(int count, const std::function<void(const Hosts&)>& test) {
    side_by_side(1, [&](size_t /*index*/) { test(Hosts(count)); });
}

void set_host_name(const std::string& name) { REQUIRE(sethostname(name.data(), name.size()) == 0); }

void overlay_file(const std::string& path, const std::string& text) {
    std::string name = "/tmp/libcomm-test-XXXXXX";
    close(mkstemp(name.data()));
    const bool laid = write_file(name, text) && mount(name.c_str(), path.c_str(), nullptr, MS_BIND, nullptr) == 0;
    unlink(name.c_str());
    REQUIRE(laid);
}

bool enter_user_namespace(int flags) {
    const std::string user = fmt::format("0 {} 1", geteuid());
    const std::string group = fmt::format("0 {} 1", getegid());
    return unshare(CLONE_NEWUSER | flags) == 0 && write_file("/proc/self/setgroups", "deny") &&
           write_file("/proc/self/uid_map", user) && write_file("/proc/self/gid_map", group);
}

}  // namespace faults
