/* The example plug-in with the fault that FAULT names. */
#define comm_get_plugin sound_plugin
#include "examples/unix_plugin.c" /* NOLINT(bugprone-suspicious-include) */
#undef comm_get_plugin

static int has_fault(const char* name) { return strcmp(secure_getenv("FAULT"), name) == 0; }

static comm_status_t open_without_device(void** transport, comm_plugin_error_t* error) {
    (void)transport;
    snprintf(error->text, sizeof error->text, "there is no device");
    return has_fault("setting") ? COMM_ERR_ARGUMENT : COMM_ERR_UNSUPPORTED;
}

static comm_status_t refuse_to_connect(void* link, const comm_plugin_card_t* card, comm_plugin_error_t* error) {
    (void)link, (void)card, (void)error;
    return COMM_ERR_SYSTEM;
}

static comm_status_t receive_noise(void* link, void* into, size_t capacity, size_t* received,
                                   comm_plugin_error_t* error) {
    const comm_status_t status = unix_receive(link, into, capacity, received, error);
    memset(into, 0, *received);
    return status;
}

static comm_status_t send_a_trickle(void* link, const struct iovec* parts, size_t count, size_t* sent,
                                    comm_plugin_error_t* error) {
    (void)count;
    const struct iovec few = {parts->iov_base, parts->iov_len < 3 ? parts->iov_len : 3};
    return unix_send(link, &few, 1, sent, error);
}

static comm_status_t receive_a_trickle(void* link, void* into, size_t capacity, size_t* received,
                                       comm_plugin_error_t* error) {
    return unix_receive(link, into, capacity < 5 ? capacity : 5, received, error);
}

COMM_API const comm_plugin_t* comm_get_plugin(uint32_t version) {
    static comm_plugin_t plugin;
    plugin = *sound_plugin(version);
    if (has_fault("version")) plugin.version = 99;
    if (has_fault("incomplete")) plugin.arm = NULL;
    if (has_fault("device") || has_fault("setting")) plugin.open = open_without_device;
    if (has_fault("connect")) plugin.connect = refuse_to_connect;
    if (has_fault("noise")) plugin.receive = receive_noise;
    if (has_fault("trickle")) plugin.send = send_a_trickle;
    if (has_fault("trickle")) plugin.receive = receive_a_trickle;
    return &plugin;
}
