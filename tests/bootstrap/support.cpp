#include "tests/bootstrap/support.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <numeric>
#include <thread>

#include "lib/net/socket.hpp"

namespace support {
namespace {

using namespace comm;

bool enter_namespaces() {
    if (unshare(CLONE_NEWNET) != 0) {
        const std::string user = fmt::format("0 {} 1", geteuid());
        const std::string group = fmt::format("0 {} 1", getegid());
        if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
        std::ofstream("/proc/self/setgroups") << "deny";
        std::ofstream("/proc/self/uid_map") << user;
        std::ofstream("/proc/self/gid_map") << group;
    }
    const Descriptor control = Descriptor::from([] { return socket(AF_INET, SOCK_DGRAM, 0); });
    ifreq loopback{{"lo"}, {}};
    loopback.ifr_flags = IFF_UP;
    return ioctl(control.get(), SIOCSIFFLAGS, &loopback) == 0;
}

[[maybe_unused]] const bool before_any_test = isolated();

}  // namespace

bool isolated() {
    static const bool entered = enter_namespaces();
    return entered;
}

uint16_t free_port() { return port_of(listen_on(0)); }

harness::Job by_hand(int size, const std::vector<int>& ranks, uint16_t port, Environment more) {
    more.insert(
        {{"WORLD_SIZE", std::to_string(size)}, {"MASTER_ADDR", "localhost"}, {"MASTER_PORT", std::to_string(port)}});
    return {static_cast<int>(ranks.size()), more, [ranks](int process) {
                return Environment{{"RANK", std::to_string(ranks.at(static_cast<size_t>(process)))}};
            }};
}

harness::Job by_hand(int size, uint16_t port, Environment more) {
    std::vector<int> ranks(static_cast<size_t>(size));
    std::iota(ranks.begin(), ranks.end(), 0);
    return by_hand(size, ranks, port, std::move(more));
}

void check_and_destroy(comm_t comm, int rank, int size, int weight) {
    CHECK(comm_get_rank(comm) == rank);
    CHECK(comm_get_size(comm) == size);
    int sum = weight * (rank + 1);
    REQUIRE_OK(comm_allreduce(&sum, &sum, 1, COMM_INT32, COMM_SUM, comm, nullptr));
    CHECK(sum == weight * size * (size + 1) / 2);
    REQUIRE_OK(comm_destroy(comm));
}

void init_and_check(int rank, int size, int weight) {
    comm_t comm = nullptr;
    REQUIRE_OK(comm_init(&comm, nullptr));
    check_and_destroy(comm, rank, size, weight);
}

Connection connect_when_open(uint16_t port) {
    for (int attempt = 0;; ++attempt, pause_for(10)) {
        REQUIRE(attempt < 10'000);
        Descriptor socket = connect_to(Address::loopback_v4(), port);
        pollfd connected{socket.get(), POLLOUT, 0};
        if (socket && poll(&connected, 1, 10'000) == 1 && finish_connect(socket) == 0)
            return Connection(std::move(socket));
    }
}

Message await_message(Connection& connection) {
    for (Poller poller;; poller.reset()) {
        if (auto message = connection.receive(mib)) return *message;
        poller.wake_by(Clock::now() + std::chrono::seconds(100));
        connection.watch(poller);
        poller.wait();
        REQUIRE(connection.ready(poller));
    }
}

void pause_for(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

void limit_descriptors(int limit) {
    rlimit limits{};
    REQUIRE(getrlimit(RLIMIT_NOFILE, &limits) == 0);
    limits.rlim_cur = limits.rlim_max = std::min(static_cast<rlim_t>(limit), limits.rlim_max);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &limits) == 0);
}

}  // namespace support
