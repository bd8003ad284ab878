// What the devices' asynchronous events mean for the connections.
#include <algorithm>

#include "lib/transport/rdma/connection_setup.hpp"

namespace comm::rdma {

// Says whether the device still works.
bool ConnectionSetup::take_events(Device& device) {
    ibv_async_event event{};
    while (verbs().get_async_event(device.context(), &event) == 0) {
        const ibv_event_type type = event.event_type;
        const bool of_pair = type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
                             type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED;
        const auto serial = of_pair ? std::bit_cast<uint64_t>(event.element.qp->qp_context) : 0;
        // At once, since destroying the object that an event names waits for this.
        verbs().ack_async_event(&event);
        const Error error(COMM_ERR_PEER_LOST, "{} reports: {}", device.name(), verbs().event_type_str(type));
        if (type != IBV_EVENT_COMM_EST && type != IBV_EVENT_QP_LAST_WQE_REACHED)
            worker_.log()(LogLevel::info, "{}", error.what());

        if (of_pair) {
            worker_.poll();  // a completion tells the cause better
            worker_.fail_pair(serial, error);
        } else if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR) {
            worker_.fail_device(device, error);
            return false;
        } else {
            on_port_event(device, event);
        }
    }
    if (errno == EAGAIN || errno == EINTR) return true;
    worker_.fail_device(device, device.error("read an event", "ibv_get_async_event", errno));
    return false;
}

void ConnectionSetup::on_port_event(const Device& device, const ibv_async_event& event) {
    const ibv_event_type type = event.event_type;
    if (type != IBV_EVENT_PORT_ERR && type != IBV_EVENT_PORT_ACTIVE && type != IBV_EVENT_GID_CHANGE) return;
    const std::span<const Port> ports = worker_.ports();
    const auto port = std::ranges::find_if(
        ports, [&](const Port& one) { return one.device.get() == &device && one.number == event.element.port_num; });
    if (port == ports.end()) return;
    const auto index = static_cast<size_t>(port - ports.begin());
    if (type == IBV_EVENT_PORT_ERR) {
        return worker_.fail_port(index, Error(COMM_ERR_PEER_LOST, "the link on {} went down", port->name()));
    }
    worker_.state_of(index).unanswered = false;
    ++recoveries_;
    wake_control_();
    if (type != IBV_EVENT_PORT_ACTIVE || port->spare) return;
    // A connection cannot gain a rail, so it makes way for one that has it.
    for (const auto& [member, peer] : peers_) {
        if (!peer.connection->uses(index))
            worker_.fail(*peer.connection, Error(COMM_ERR_ABORTED, "{} is back", port->name()));
    }
}

}  // namespace comm::rdma
