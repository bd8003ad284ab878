// Tables that are large enough to be relayed. Where bytes are counted, most ranks are threads of one process.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

#include "bootstrap/client.hpp"
#include "lib/net/socket.hpp"
#include "tests/bootstrap/support.hpp"

using namespace support;

namespace {

constexpr int size = 96;
using Payload = std::array<int, 96>;  // as long as a real one
constexpr size_t table_bytes = size * sizeof(Payload);

// What the socket calls below count and change.
struct Network {
    std::atomic<size_t> bytes = 0;
    std::function<uint16_t(uint16_t)> route;  // gives the port where a dial ends up
    std::function<void()> on_accept;
};

Network& network() {
    static Network one;
    return one;
}

ssize_t counted(ssize_t result) {
    if (result > 0) network().bytes += static_cast<size_t>(result);
    return result;
}

void be_rank(int rank, uint16_t port, const comm::Settings& settings) {
    Payload mine{};
    mine.fill(rank);
    std::vector<Payload> all(size);
    const comm::bootstrap::LaunchInfo launch{rank, size, {.job = 1, .names = {"127.0.0.1"}, .ports = {port}}};
    CHECK_NOTHROW(
        comm::bootstrap::allgather(launch, comm::bytes_of(mine), std::as_writable_bytes(std::span(all)), settings));
    for (int other = 0; const Payload& payload : all) CHECK(std::ranges::count(payload, other++) == payload.size());
}

struct Conditions {
    std::function<void(uint16_t root_port, comm::Settings&)> prepare = {};  // the ranks other than 0
    int fate = 0;                                                           // a signal for rank 1, once it is a relay
    int descriptors = 1024;                                                 // of rank 0
};

// Checks that every rank gets the table, and that rank 0 moves at most `copies` times its bytes.
void meet(size_t copies, const Conditions& conditions = {}) {
    const uint16_t port = free_port();
    harness::run_processes({.size = 3, .victims = {2}, .watchdog = std::chrono::minutes(1)}, [&](Process& self) {
        comm::Settings settings;
        if (self.rank == 0) {
            limit_descriptors(conditions.descriptors);
            be_rank(0, port, settings);
            CHECK(network().bytes > table_bytes);
            CHECK(network().bytes <= copies * table_bytes);
            return;
        }
        if (conditions.prepare) conditions.prepare(port, settings);
        if (self.rank == 2) {
            if (conditions.fate != 0) network().on_accept = [&] { raise(conditions.fate); };
            return be_rank(1, port, settings);
        }
        pause_for(300);  // so that rank 1 is among the first to get the table
        std::vector<std::jthread> ranks;
        for (int rank = 2; rank < size; ++rank) ranks.emplace_back(be_rank, rank, port, settings);
    });
}

// Rank 0 also reads every payload, and sends its own rank a copy, which it reads.
constexpr size_t few = 12;
constexpr size_t all = size + few;

}  // namespace

// These take the place of the C library's.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t send(int socket, const void* data, size_t bytes, int flags) {
    return counted(sendto(socket, data, bytes, flags, nullptr, 0));
}
extern "C" ssize_t sendmsg(int socket, const msghdr* message, int flags) {
    return counted(syscall(SYS_sendmsg, socket, message, flags));
}
extern "C" ssize_t recv(int socket, void* data, size_t bytes, int flags) {
    return counted(recvfrom(socket, data, bytes, flags, nullptr, nullptr));
}
extern "C" int accept4(int socket, sockaddr* from, socklen_t* length, int flags) {
    if (network().on_accept) network().on_accept();
    return static_cast<int>(syscall(SYS_accept4, socket, from, length, flags));
}
extern "C" int connect(int socket, const sockaddr* to, socklen_t length) {
    sockaddr_storage where{};
    std::memcpy(&where, to, length);
    uint16_t& port = reinterpret_cast<sockaddr_in&>(where).sin_port;  // both families keep it in one place
    if (network().route && to->sa_family != AF_UNIX) port = htons(network().route(ntohs(port)));
    return static_cast<int>(syscall(SYS_connect, socket, &where, length));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

TEST_CASE("rank 0 moves a few copies of the table, and not one for each rank") { meet(few); }

TEST_CASE("ranks relay the table even if rank 0 lacks the descriptors to keep them connected") {
    meet(size / 3, {.descriptors = 48});
}

TEST_CASE("the table goes round a relay that dies or freezes") {
    for (const int fate : {SIGKILL, SIGSTOP}) meet(few + 2, {.fate = fate});
}

TEST_CASE("ranks that reach only rank 0 get the table from there" * doctest::skip(!isolated())) {
    for (const bool refused : {true, false}) {
        const comm::Descriptor silent = comm::listen_on(0);
        const uint16_t dead_end = refused ? 1 : comm::port_of(silent);
        const auto cut_off = [&](uint16_t root, comm::Settings&) {
            network().route = [=](uint16_t port) { return port == root ? root : dead_end; };
        };
        meet(all, {cut_off});
    }
}

TEST_CASE("ranks that have no port to spare get the table from rank 0") {
    const comm::Descriptor taken = comm::listen_on(0);
    const uint16_t port = comm::port_of(taken);
    meet(all, {[&](uint16_t, comm::Settings& settings) { settings.port_range = {port, port}; }});
}

TEST_CASE("a job that is large enough for relays starts, and starts again") {
    harness::run_processes(by_hand(56, free_port()), [](Process& self) {
        for (int start = 0; start < 2; ++start) init_and_check(self.rank, self.size);
    });
}
