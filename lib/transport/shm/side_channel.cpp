#include "lib/transport/shm/side_channel.hpp"

#include "lib/net/local_socket.hpp"

namespace comm::shm {

// If the socket is full, it is readable already.
void SideChannel::wake() const { send_notice(socket_, {Notice::Kind::wake, 0}); }

bool SideChannel::share(Region& region) {
    if (!region.file()) return false;
    if (shared_.contains(region.id())) return true;
    std::erase_if(shared_, [this](const auto& known) {
        return known.second.expired() && send_notice(socket_, {Notice::Kind::unmap, known.first});
    });
    if (!send_notice(socket_, {Notice::Kind::map, region.id()}, region.file())) return false;
    shared_.emplace(region.id(), region.weak_from_this());
    return true;
}

Bytes SideChannel::view(const Body& body) {
    if (!mapped_.contains(body.region)) drain();
    const auto found = mapped_.find(body.region);
    const Bytes region = found == mapped_.end() ? Bytes{} : found->second.bytes();
    if (body.position > region.size() || body.bytes > region.size() - body.position) {
        throw Error(COMM_ERR_SYSTEM, "it named bytes outside the memory that it shared");
    }
    return region.subspan(body.position, body.bytes);
}

void SideChannel::drain() {
    try {
        while (const std::optional<Received> received = receive_notice(socket_)) {
            const auto [kind, region, key] = received->notice;
            if (kind == Notice::Kind::map) mapped_.try_emplace(region, received->file, Mapping::Access::read);
            if (kind == Notice::Kind::unmap) mapped_.erase(region);
        }
    } catch (const Error& error) {
        if (error.status() != COMM_ERR_PEER_LOST) throw;
        closed_ = true;  // what the peer sent before it closed is still good
    }
}

}  // namespace comm::shm
