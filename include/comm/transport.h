/* What a transport plug-in gives libcomm: reliable, ordered streams of bytes between two ranks. docs/plugins.md is its
 * manual. No function may block. One thread at a time calls those of one link, but links are used side by side. */
#ifndef COMM_TRANSPORT_H
#define COMM_TRANSPORT_H

#include <comm/comm.h>
#include <poll.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define COMM_PLUGIN_VERSION 1

/* A function that fails says why in `text`, as in "cannot open port 2: it is down". */
typedef struct comm_plugin_error {
    char text[256];
} comm_plugin_error_t;

/* What the other end needs in order to connect, such as an address. It starts as zeros. */
typedef struct comm_plugin_card {
    unsigned char bytes[256];
} comm_plugin_card_t;

typedef struct comm_plugin_pairing {
    int leads;    /* true at exactly one end */
    uint64_t key; /* the same at both ends, secret, and of this link alone */
} comm_plugin_pairing_t;

typedef struct comm_plugin {
    uint32_t version;  /* COMM_PLUGIN_VERSION; the first member in every version */
    const char* name;  /* for comm_get_transport */
    int crosses_hosts; /* if 0, it is tried only between ranks of one host */
    double latency;    /* seconds for a small message; with `bandwidth`, it guides the choice of algorithms */
    double bandwidth;  /* bytes a second on one link */

    /* Once for each init; either may be NULL. COMM_ERR_ARGUMENT fails init, and other errors pass the plug-in over. */
    comm_status_t (*open)(void** transport, comm_plugin_error_t* error);
    void (*close)(void* transport);

    /* Making a link. Both ends prepare, and libcomm swaps their cards. Both connect, in any order. Then `establish` is
     * called until it sets `done`. If either end fails, the pair takes the next transport. */
    comm_status_t (*prepare)(void* transport, const comm_plugin_pairing_t* pairing, void** link,
                             comm_plugin_card_t* card, comm_plugin_error_t* error);
    comm_status_t (*connect)(void* link, const comm_plugin_card_t* peer_card, comm_plugin_error_t* error);
    comm_status_t (*establish)(void* link, int* done, comm_plugin_error_t* error);
    /* Ends, at any stage, a link that `prepare` made with COMM_OK. */
    void (*destroy)(void* link);

    /* Each moves a prefix, whose length starts as 0, and keeps no pointer to the caller's memory. What `send` has taken
     * must reach the peer with no further call. COMM_ERR_PEER_LOST means that the other end is gone. */
    comm_status_t (*send)(void* link, const struct iovec* parts, size_t count, size_t* sent,
                          comm_plugin_error_t* error);
    comm_status_t (*receive)(void* link, void* into, size_t capacity, size_t* received, comm_plugin_error_t* error);

    /* A descriptor and events for poll, which are ready once `receive` (for POLLIN) or `send` (for POLLOUT) can move
     * bytes or fail. libcomm tries that call once more before it sleeps. */
    struct pollfd (*arm)(void* link, short direction);
    /* Whether `destroy` would now lose nothing that was sent. NULL if it never does. */
    int (*delivered)(void* link);
} comm_plugin_t;

/* The one symbol that a plug-in exports. `version` is the library's, for a plug-in that can speak several. */
COMM_API const comm_plugin_t* comm_get_plugin(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
