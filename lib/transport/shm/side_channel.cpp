#include "lib/transport/shm/side_channel.hpp"

#include "lib/transport/shm/local_socket.hpp"

namespace comm::shm {

// If the socket is full, it is readable already.
void SideChannel::wake() const { send_note(socket_, {Note::Kind::wake, 0}); }

bool SideChannel::share(Region& region) {
    if (!region.file()) return false;
    if (shared_.contains(region.id())) return true;
    std::erase_if(shared_, [this](const auto& known) {
        return known.second.expired() && send_note(socket_, {Note::Kind::unmap, known.first});
    });
    if (!send_note(socket_, {Note::Kind::map, region.id()}, region.file())) return false;
    shared_.emplace(region.id(), region.weak_from_this());
    return true;
}

Bytes SideChannel::view(const Body& loan) {
    if (!mapped_.contains(loan.region)) drain();
    const auto found = mapped_.find(loan.region);
    const Bytes region = found == mapped_.end() ? Bytes{} : found->second.bytes();
    if (loan.position > region.size() || loan.bytes > region.size() - loan.position) {
        throw Error(COMM_ERR_SYSTEM, "it lent bytes outside the memory that it shared");
    }
    return region.subspan(loan.position, loan.bytes);
}

void SideChannel::drain() {
    try {
        while (const std::optional<Delivery> delivery = receive_note(socket_)) {
            const auto [kind, region] = delivery->note;
            if (kind == Note::Kind::map) mapped_.try_emplace(region, delivery->file, Mapping::Access::read);
            if (kind == Note::Kind::unmap) mapped_.erase(region);
        }
    } catch (const Error& error) {
        if (error.status() != COMM_ERR_PEER_LOST) throw;
        closed_ = true;  // what the peer sent before it closed is still good
    }
}

}  // namespace comm::shm
