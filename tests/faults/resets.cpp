// These are plain system calls, since ThreadSanitizer would take a look at another thread's descriptor for a race.
#include "tests/faults/resets.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <thread>
#include <vector>

namespace faults {
namespace {

// The library's sockets close on exec, unlike any that this process inherited. Only control connections are kept alive.
bool is_connection(long original, long copy, Carrying carrying) {
    tcp_info info{};
    socklen_t info_bytes = sizeof info;
    int kept_alive = 0;
    socklen_t flag_bytes = sizeof kept_alive;
    return syscall(SYS_fcntl, original, F_GETFD) == FD_CLOEXEC &&
           syscall(SYS_getsockopt, copy, IPPROTO_TCP, TCP_INFO, &info, &info_bytes) == 0 &&
           syscall(SYS_getsockopt, copy, SOL_SOCKET, SO_KEEPALIVE, &kept_alive, &flag_bytes) == 0 &&
           info.tcpi_state == TCP_ESTABLISHED && (kept_alive == 0 || carrying == Carrying::anything);
}

// Without a choice it takes all. It works on copies, since the library may close a descriptor meanwhile and reuse its
// number.
bool break_connections(Carrying carrying, std::optional<size_t> choice, bool (*action)(long socket)) {
    std::vector<long> originals;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        originals.push_back(std::stol(entry.path().filename()));
    }
    std::vector<long> sockets;
    for (const long original : originals) {
        const long copy = syscall(SYS_dup, original);
        if (copy < 0) continue;
        if (is_connection(original, copy, carrying)) {
            sockets.push_back(copy);
        } else {
            syscall(SYS_close, copy);
        }
    }
    const bool broken =
        !sockets.empty() && (choice ? action(sockets[*choice % sockets.size()]) : std::ranges::all_of(sockets, action));
    for (const long socket : sockets) syscall(SYS_close, socket);
    return broken;
}

bool shut_down(long socket) { return syscall(SYS_shutdown, socket, SHUT_RDWR) == 0; }

// Sends a reset, gives this end the same error, and drops what it has not read.
bool disconnect(long socket) {
    const sockaddr nowhere{AF_UNSPEC, {}};
    return syscall(SYS_connect, socket, &nowhere, sizeof nowhere) == 0;
}

bool drop_arrivals(long socket) {
    sock_filter drop BPF_STMT(BPF_RET | BPF_K, 0);
    const sock_fprog program{1, &drop};
    return syscall(SYS_setsockopt, socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0;
}

// A reset from the network leaves what has arrived to be read, but only root can forge one. So packets are lost until
// the library has read all, and a connection that it is not reading is shut down instead.
bool reset(long socket) {
    if (!drop_arrivals(socket)) return shut_down(socket);
    for (int wait = 0; wait < 10; ++wait) {
        int unread = 0;
        if (syscall(SYS_ioctl, socket, FIONREAD, &unread) == 0 && unread == 0) return disconnect(socket);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    const int none = 0;
    syscall(SYS_setsockopt, socket, SOL_SOCKET, SO_DETACH_FILTER, &none, sizeof none);
    return shut_down(socket);
}

}  // namespace

bool reset_connection(Carrying carrying, size_t choice) { return break_connections(carrying, choice, reset); }
bool shut_down_connection(Carrying carrying, size_t choice) { return break_connections(carrying, choice, shut_down); }
bool reset_data_connections() { return break_connections(Carrying::data, std::nullopt, reset); }
bool reset_data_connections_with_loss() { return break_connections(Carrying::data, std::nullopt, disconnect); }

}  // namespace faults
