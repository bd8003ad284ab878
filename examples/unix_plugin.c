/* A transport plug-in over Unix sockets. It needs libcomm's headers, and does not link the library:
 *
 *     cc -O2 -shared -fPIC $(pkg-config --cflags libcomm) unix_plugin.c -o unix_plugin.so
 *     COMM_TRANSPORTS=./unix_plugin.so,tcp mpirun -np 4 ./allreduce
 *
 * The end that follows listens, and its card is its address. The end that leads connects to it. */
#define _GNU_SOURCE
#include <comm/transport.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

struct link {
    int leads;
    int listener; /* the follower's, until it has accepted */
    int stream;
};

struct card {
    socklen_t length;
    struct sockaddr_un address;
};
_Static_assert(sizeof(struct card) <= sizeof(comm_plugin_card_t), "the address fits on a card");

static comm_status_t fail(comm_plugin_error_t* error, const char* action) {
    const int lost = errno == EPIPE || errno == ECONNRESET;
    char buffer[128];
    snprintf(error->text, sizeof error->text, "cannot %s: %s", action, strerror_r(errno, buffer, sizeof buffer));
    return lost ? COMM_ERR_PEER_LOST : COMM_ERR_SYSTEM;
}

static int would_block(void) { return errno == EAGAIN || errno == EINTR; }

static void unix_destroy(void* opaque) {
    struct link* link = opaque;
    if (link->listener >= 0) close(link->listener);
    if (link->stream >= 0) close(link->stream);
    free(link);
}

/* Binding no name has the kernel pick an abstract one, so nothing is left in the file system. */
static int listen_anywhere(int listener, comm_plugin_card_t* card) {
    struct card mine = {.length = sizeof mine.address, .address = {.sun_family = AF_UNIX}};
    struct sockaddr* address = (struct sockaddr*)&mine.address;
    if (bind(listener, address, sizeof(sa_family_t)) != 0 || listen(listener, 8) != 0) return -1;
    if (getsockname(listener, address, &mine.length) != 0) return -1;
    memcpy(card->bytes, &mine, sizeof mine);
    return 0;
}

static comm_status_t unix_prepare(void* transport, const comm_plugin_pairing_t* pairing, void** made,
                                  comm_plugin_card_t* card, comm_plugin_error_t* error) {
    (void)transport;
    struct link* link = malloc(sizeof *link);
    if (link == NULL) return fail(error, "allocate a link");

    const int opened = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    link->leads = pairing->leads;
    link->listener = link->leads ? -1 : opened;
    link->stream = link->leads ? opened : -1;
    if (opened < 0 || (!link->leads && listen_anywhere(opened, card) != 0)) {
        const comm_status_t status = fail(error, "open a Unix socket");
        unix_destroy(link);
        return status;
    }
    *made = link;
    return COMM_OK;
}

static comm_status_t unix_connect(void* opaque, const comm_plugin_card_t* peer_card, comm_plugin_error_t* error) {
    const struct link* link = opaque;
    if (!link->leads) return COMM_OK;

    struct card peer;
    memcpy(&peer, peer_card->bytes, sizeof peer);
    /* A card comes from another process, so its length is not trusted. */
    if (peer.length > sizeof peer.address) {
        snprintf(error->text, sizeof error->text, "the peer's card holds no address");
        return COMM_ERR_SYSTEM;
    }
    /* The peer has listened since it prepared, so this ends at once. */
    if (connect(link->stream, (const struct sockaddr*)&peer.address, peer.length) != 0) return fail(error, "connect");
    return COMM_OK;
}

/* libcomm then checks that it was the peer who connected, by exchanging a secret over the link. */
static comm_status_t unix_establish(void* opaque, int* done, comm_plugin_error_t* error) {
    struct link* link = opaque;
    if (link->stream < 0) {
        link->stream = accept4(link->listener, NULL, NULL, SOCKET_FLAGS);
        if (link->stream < 0) return would_block() ? COMM_OK : fail(error, "accept");
        close(link->listener);
        link->listener = -1;
    }
    *done = 1;
    return COMM_OK;
}

static comm_status_t unix_send(void* opaque, const struct iovec* parts, size_t count, size_t* sent,
                               comm_plugin_error_t* error) {
    const struct link* link = opaque;
    const struct msghdr message = {.msg_iov = (struct iovec*)parts, .msg_iovlen = count};
    /* Without MSG_NOSIGNAL a peer's death would kill this process too. */
    const ssize_t result = sendmsg(link->stream, &message, MSG_NOSIGNAL);
    if (result < 0) return would_block() ? COMM_OK : fail(error, "send");
    *sent = (size_t)result;
    return COMM_OK;
}

static comm_status_t unix_receive(void* opaque, void* into, size_t capacity, size_t* received,
                                  comm_plugin_error_t* error) {
    const struct link* link = opaque;
    const ssize_t result = recv(link->stream, into, capacity, 0);
    if (result < 0) return would_block() ? COMM_OK : fail(error, "receive");
    if (result == 0) {
        snprintf(error->text, sizeof error->text, "the connection closed");
        return COMM_ERR_PEER_LOST;
    }
    *received = (size_t)result;
    return COMM_OK;
}

static struct pollfd unix_arm(void* opaque, short direction) {
    const struct link* link = opaque;
    return (struct pollfd){.fd = link->stream, .events = direction};
}

/* There is no `open` or `close`, as the links share nothing, and no `delivered`, as what a Unix socket has taken is
 * with the peer already. */
const comm_plugin_t* comm_get_plugin(uint32_t version) {
    static const comm_plugin_t plugin = {
        .version = COMM_PLUGIN_VERSION,
        .name = "unix",
        .crosses_hosts = 0,
        .latency = 5e-6,
        .bandwidth = 4e9,
        .prepare = unix_prepare,
        .connect = unix_connect,
        .establish = unix_establish,
        .destroy = unix_destroy,
        .send = unix_send,
        .receive = unix_receive,
        .arm = unix_arm,
    };
    (void)version;
    return &plugin;
}
