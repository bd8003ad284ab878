#include "lib/net/socket.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include <system_error>

#include "lib/base/error.hpp"
#include "lib/base/system.hpp"

namespace comm {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void set_option(const Descriptor& socket, int level, int option, int value) {
    if (setsockopt(socket.get(), level, option, &value, sizeof value) != 0) throw system_error("set a socket option");
}

// Empty if the kernel lacks the family.
Descriptor open_socket(int family) {
    Descriptor opened = Descriptor::from([&] { return socket(family, SOCK_STREAM | socket_flags, 0); });
    if (!opened && errno != EAFNOSUPPORT) throw system_error("open a socket");
    if (opened) set_option(opened, IPPROTO_TCP, TCP_NODELAY, 1);  // accepted sockets inherit it
    return opened;
}

// While this is on, the kernel queues the ICMP error that ends a connect (since Linux 5.8). It would also let a passing
// one end an established connection. Failure is fine: a sandbox may lack the option, and a socket has only one family.
void report_icmp(const Descriptor& socket, bool wanted) {
    const int on = wanted ? 1 : 0;
    setsockopt(socket.get(), IPPROTO_IP, IP_RECVERR, &on, sizeof on);
    setsockopt(socket.get(), IPPROTO_IPV6, IPV6_RECVERR, &on, sizeof on);
}

// Dialling a free local port can pick it as the source too. Such a socket is set to close by a reset, since TIME_WAIT
// would keep the port from the process that is about to listen there.
bool connected_to_itself(const Descriptor& socket) {
    sockaddr_storage near{};
    sockaddr_storage far{};
    socklen_t length = sizeof far;
    if (getpeername(socket.get(), reinterpret_cast<sockaddr*>(&far), &length) != 0) return false;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&near), &length);
    if (std::memcmp(&near, &far, length) != 0) return false;
    const linger reset{1, 0};
    setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    return true;
}

size_t moved(ssize_t result) {
    if (result >= 0) return static_cast<size_t>(result);
    if (errno == EAGAIN || errno == EINTR) return 0;
    if (errno == EFAULT) throw Error(COMM_ERR_SYSTEM, "a buffer lies outside this process's memory");
    throw Error(COMM_ERR_PEER_LOST, "{}", std::generic_category().message(errno));
}

}  // namespace

Descriptor listen_on(uint16_t port) {
    sockaddr_storage where{};
    socklen_t length = Address{}.with_port(port, where);
    Descriptor listener = open_socket(AF_INET6);
    if (listener) {
        set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    } else {
        listener = open_socket(AF_INET);
        length = Address::loopback_v4().with_port(port, where);
        reinterpret_cast<sockaddr_in&>(where).sin_addr.s_addr = htonl(INADDR_ANY);
    }
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);  // a job may restart at once on its port
    if (bind(listener.get(), reinterpret_cast<sockaddr*>(&where), length) == 0 &&
        listen(listener.get(), COMM_MAX_RANKS) == 0) {
        return listener;
    }
    if (errno == EADDRINUSE) return {};
    throw system_error(fmt::format("listen on port {}", port));
}

Descriptor listen_in(PortRange range) {
    const size_t ports = size_t{range.last} - range.first + 1;
    // From a random start, so that a host's ranks do not all try the same ports.
    const size_t start = random_number() % ports;
    for (size_t i = 0; i < ports; ++i) {
        if (Descriptor listener = listen_on(static_cast<uint16_t>(range.first + (start + i) % ports))) return listener;
    }
    if (range.first == 0) throw system_error("find a free port", EADDRINUSE);
    throw Error(COMM_ERR_SYSTEM, "every port of COMM_PORT_RANGE={}-{} is taken (each rank of a host needs one)",
                range.first, range.last);
}

uint16_t port_of(const Descriptor& socket) {
    sockaddr_in6 where{};  // both families keep the port in one place
    socklen_t length = sizeof where;
    if (getsockname(socket.get(), reinterpret_cast<sockaddr*>(&where), &length) != 0) {
        throw system_error("learn a socket's port");
    }
    return ntohs(where.sin6_port);
}

Descriptor accept_from(const Descriptor& listener) {
    Descriptor accepted = Descriptor::from([&] { return accept4(listener.get(), nullptr, nullptr, socket_flags); });
    // The other errors are those of one connection that failed while it waited.
    if (!accepted && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)) {
        throw system_error("accept a connection");
    }
    return accepted;
}

Descriptor connect_to(const Address& address, uint16_t port) {
    sockaddr_storage where{};
    const socklen_t length = address.with_port(port, where);
    Descriptor socket = open_socket(where.ss_family);
    if (!socket) return {};
    report_icmp(socket, true);
    if (connect(socket.get(), reinterpret_cast<sockaddr*>(&where), length) != 0 && errno != EINPROGRESS) return {};
    return socket;
}

int finish_connect(const Descriptor& socket) {
    int code = 0;
    socklen_t length = sizeof code;
    if (getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &length) != 0) return errno;
    // The kernel queues the report before it sets the code.
    msghdr report{};
    const bool by_icmp = recvmsg(socket.get(), &report, MSG_ERRQUEUE) >= 0;
    report_icmp(socket, false);
    if (code == 0 && connected_to_itself(socket)) return ECONNREFUSED;
    return by_icmp && (code == 0 || code == ECONNREFUSED) ? EHOSTUNREACH : code;
}

void keep_alive(const Descriptor& socket, Duration limit) {
    const auto seconds = static_cast<int>(std::chrono::ceil<std::chrono::seconds>(limit).count());
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, std::max(seconds * 3 / 10, 1));
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, std::max(seconds / 10, 1));
    set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, seconds * 1000);  // bounds both the probing and retransmission
}

Duration silence_of(const Descriptor& socket) {
    tcp_info info{};
    socklen_t length = sizeof info;
    getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
    return std::chrono::milliseconds(info.tcpi_last_ack_recv);
}

std::optional<Address> peer_of(const Descriptor& socket) {
    sockaddr_storage where{};
    socklen_t length = sizeof where;
    if (getpeername(socket.get(), reinterpret_cast<sockaddr*>(&where), &length) != 0) return {};
    return Address::from(reinterpret_cast<sockaddr&>(where));
}

size_t write_some(const Descriptor& socket, Bytes first, Bytes second) {
    // Joining two short parts here costs less than the kernel's handling of a message header.
    std::array<std::byte, 2 * kib> joined;  // NOLINT(*-member-init): only what is written is read
    if (!first.empty() && !second.empty() && first.size() + second.size() <= joined.size()) {
        copy_bytes(joined, first);
        copy_bytes(MutableBytes(joined).subspan(first.size()), second);
        return moved(send(socket.get(), joined.data(), first.size() + second.size(), MSG_NOSIGNAL));
    }
    if (first.empty() || second.empty()) {
        const Bytes only = first.empty() ? second : first;
        return moved(send(socket.get(), only.data(), only.size(), MSG_NOSIGNAL));
    }
    std::array<iovec, 2> parts{
        {{const_cast<std::byte*>(first.data()), first.size()}, {const_cast<std::byte*>(second.data()), second.size()}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    return moved(sendmsg(socket.get(), &message, MSG_NOSIGNAL));
}

size_t read_some(const Descriptor& socket, MutableBytes into) {
    const ssize_t result = recv(socket.get(), into.data(), into.size(), 0);
    if (result == 0) throw Error(COMM_ERR_PEER_LOST, "the connection closed");
    return moved(result);
}

void unpace_if_local(const Descriptor& socket) {
    const std::optional<Address> peer = peer_of(socket);
    constexpr std::string_view unpaced = "reno";  // which every kernel has
    if (peer && peer->is_loopback())
        setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, unpaced.data(), unpaced.size());
}

size_t unacknowledged_bytes(const Descriptor& socket) {
    int bytes = 0;
    return ioctl(socket.get(), SIOCOUTQ, &bytes) == 0 ? static_cast<size_t>(bytes) : 0;
}

// The window is reported since Linux 5.4. Only the kernel's header has that field.
bool window_is_closed(const Descriptor& socket) {
    tcp_info info{};
    socklen_t length = sizeof info;
    if (getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return false;
    const bool reported = length >= offsetof(tcp_info, tcpi_snd_wnd) + sizeof info.tcpi_snd_wnd;
    return reported && info.tcpi_unacked == 0 && info.tcpi_snd_wnd < info.tcpi_snd_mss;
}

void require_open(const Descriptor& socket) {
    pollfd state{socket.get(), POLLRDHUP, 0};
    if (poll(&state, 1, 0) > 0) throw Error(COMM_ERR_PEER_LOST, "the connection closed");
}

}  // namespace comm
