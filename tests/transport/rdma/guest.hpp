// The machine that tests/softroce/run boots: its counters, and a cable that a test may lay and cut.
#pragma once

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

namespace guest {

inline std::string read_all(FILE* file) {
    std::string text;
    std::array<char, 4096> part{};
    while (const size_t bytes = std::fread(part.data(), 1, part.size(), file)) text.append(part.data(), bytes);
    return text;
}

// Runs commands, which must all succeed, and returns what they print.
inline std::string shell(const std::string& commands) {
    REQUIRE_MESSAGE(secure_getenv("SOFTROCE") != nullptr, "this changes the network: run it with tests/softroce/run");
    FILE* const pipe = popen(("set -e\n" + commands).c_str(), "r");
    REQUIRE(pipe != nullptr);
    std::string output = read_all(pipe);
    REQUIRE_MESSAGE(pclose(pipe) == 0, commands);
    return output;
}

// One of the kernel's counters for a device.
inline size_t statistic(const std::string& device, const std::string& name) {
    const std::string all = shell(fmt::format("rdma statistic show link {}/1", device));
    const size_t at = all.find(" " + name + " ");
    REQUIRE_MESSAGE(at != std::string::npos, all);
    return std::stoull(all.substr(at + name.size() + 2));
}

// Two more devices, rxe2 and rxe3, at the ends of a virtual cable. A link-local address comes first on rxe3, so that
// its usable GID has another index.
struct Cable {
    Cable() {
        shell(R"(
            ip link add end2 address 02:00:00:00:00:02 mtu 9000 type veth peer end3 address 02:00:00:00:00:03 mtu 9000
            for end in 2 3; do
                echo 1 >/proc/sys/net/ipv4/conf/end$end/accept_local
                ip link set end$end up
            done
            ip address add 169.254.0.1/16 dev end3
            for end in 2 3; do
                rdma link add rxe$end type rxe netdev end$end
                ip address add 198.51.100.$end/24 dev end$end
                ip neighbour add 198.51.100.$((5 - end)) lladdr 02:00:00:00:00:0$((5 - end)) dev end$end
                timeout 60 sh -c "until ibv_devinfo -v -d rxe$end | grep -q 198.51.100; do sleep 0.1; done"
            done)");
    }
    Cable(const Cable&) = delete;
    Cable& operator=(const Cable&) = delete;
    ~Cable() { shell("rdma link delete rxe2; rdma link delete rxe3; ip link delete end2"); }

    static void lose_every_packet() {
        shell("for end in end2 end3; do tc qdisc add dev $end root netem loss 100%; done");
    }
    static void unplug() { shell("ip link set end3 down"); }
};

// Takes over this process's standard error, where the library logs.
class Log {
public:
    Log() { REQUIRE(dup2(fileno(file_.get()), STDERR_FILENO) == STDERR_FILENO); }

    [[nodiscard]] doctest::String text() const {
        // Without moving the offset, at which the library's threads write.
        const int file = fileno(file_.get());
        std::string all(static_cast<size_t>(lseek(file, 0, SEEK_CUR)), '\0');
        // No assertion, since the report of one that failed calls this.
        return pread(file, all.data(), all.size(), 0) == std::ssize(all) ? all.c_str() : "the log cannot be read";
    }

    [[nodiscard]] std::vector<std::string> lines_with(std::string_view words) const {
        std::vector<std::string> found;
        std::istringstream lines(text().c_str());
        for (std::string line; std::getline(lines, line);) {
            if (line.find(words) != std::string::npos) found.push_back(line);
        }
        return found;
    }

private:
    std::unique_ptr<FILE, int (*)(FILE*)> file_{std::tmpfile(), std::fclose};
};

}  // namespace guest
