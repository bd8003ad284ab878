#include "lib/net/local_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "lib/base/error.hpp"

namespace comm {
namespace {

Descriptor open_local_socket(int type = SOCK_SEQPACKET) {
    Descriptor opened = Descriptor::from([&] { return socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
    if (!opened) throw system_error("open a Unix socket");
    return opened;
}

struct LocalAddress {
    explicit LocalAddress(uint64_t name)
        : length(static_cast<socklen_t>(fmt::format_to(&address.sun_path[1], "libcomm-{:016x}", name) -
                                        reinterpret_cast<const char*>(&address))) {}

    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    socklen_t length;
};

// Calls bind or connect.
int at_name(decltype(&connect) call, const Descriptor& socket, uint64_t name) {
    const LocalAddress local(name);
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&local.address), local.length);
}

// A message header for one notice and room for one descriptor.
struct MessageHeader {
    explicit MessageHeader(Notice& notice) : part{&notice, sizeof notice} {
        header.msg_iov = &part;
        header.msg_iovlen = 1;
        header.msg_control = control.data();
        header.msg_controllen = CMSG_LEN(sizeof(int));
    }

    bool send(const Descriptor& socket, const Descriptor& file) {
        if (file) {
            cmsghdr* const rights = CMSG_FIRSTHDR(&header);
            rights->cmsg_level = SOL_SOCKET;
            rights->cmsg_type = SCM_RIGHTS;
            rights->cmsg_len = CMSG_LEN(sizeof(int));
            const int fd = file.get();
            std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
        } else {
            header.msg_controllen = 0;
        }
        return sendmsg(socket.get(), &header, MSG_NOSIGNAL) == sizeof(Notice);
    }

    iovec part;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{};
};

}  // namespace

Descriptor listen_locally(uint64_t name) {
    Descriptor listener = open_local_socket();
    if (at_name(bind, listener, name) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
        throw system_error("listen on a Unix socket");
    }
    return listener;
}

Descriptor connect_locally(uint64_t name) {
    Descriptor socket = open_local_socket();
    if (at_name(connect, socket, name) != 0) throw system_error("reach the peer's Unix socket");
    return socket;
}

Descriptor bind_datagrams(uint64_t name) {
    Descriptor socket = open_local_socket(SOCK_DGRAM);
    if (at_name(bind, socket, name) != 0) throw system_error("name a Unix socket");
    return socket;
}

bool send_notice(const Descriptor& socket, Notice notice, const Descriptor& file) {
    return MessageHeader(notice).send(socket, file);
}

// A datagram fills its sender's buffer until it is read, so a few hundred slow receivers would silence the socket.
bool send_datagram(const Descriptor& socket, uint64_t name, Notice notice, const Descriptor& file) {
    LocalAddress to(name);
    MessageHeader message(notice);
    message.header.msg_name = &to.address;
    message.header.msg_namelen = to.length;
    return message.send(socket, file) || (errno == EAGAIN && message.send(open_local_socket(SOCK_DGRAM), file));
}

std::optional<Received> receive_notice(const Descriptor& socket) {
    Received received{};
    MessageHeader message(received.notice);
    ssize_t length = 0;
    const auto receive = [&] {
        // A peer that closed with notices unread is reported once, ahead of the notices that it had sent.
        do {
            length = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
        } while (length < 0 && errno == ECONNRESET);
        const cmsghdr* const rights = length > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
        int fd = -1;
        if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
        return fd;
    };
    received.file = Descriptor::from(std::ref(receive));  // by reference, so that a wake-up allocates nothing
    if (length < 0 && errno == EAGAIN) return {};
    if (length != sizeof(Notice)) throw Error(COMM_ERR_PEER_LOST, "the connection closed");
    if ((message.header.msg_flags & MSG_CTRUNC) != 0) throw system_error("receive shared memory", EMFILE);
    return received;
}

}  // namespace comm
