#include "lib/job/control_mesh.hpp"

#include "lib/net/socket.hpp"

namespace comm {

void ControlMesh::connect(int member) {
    if (peers_.try_emplace(member).second) connector_.dial(member, 0);
}

void ControlMesh::send(int member, const ControlMessage& letter) {
    connect(member);
    Peer& peer = peers_[member];
    const Message framed = frame(letter);
    peer.outbox.insert(peer.outbox.end(), framed.begin(), framed.end());
    write(peer);
}

bool ControlMesh::flushed(int member) const {
    const auto found = peers_.find(member);
    return found == peers_.end() || found->second.outbox.empty();
}

Descriptor ControlMesh::take(uint64_t key) {
    auto stream = streams_.extract(key);
    if (!stream) return {};
    if (!stream.mapped().socket) throw Error(COMM_ERR_SYSTEM, "{}", stream.mapped().failure);
    return std::move(stream.mapped().socket);
}

void ControlMesh::prepare(Poller& poller) const {
    connector_.prepare(poller);
    for (const auto& [member, peer] : peers_) {
        for (const Connection& connection : peer.connections) poller.watch(connection.socket.get(), POLLIN);
        if (!peer.outbox.empty() && !peer.connections.empty())
            poller.watch(peer.connections.front().socket.get(), POLLOUT);
    }
}

void ControlMesh::serve(const Poller& poller, Listener& listener) {
    std::vector<Introduction> introductions;
    std::exception_ptr trouble;
    try {
        connector_.serve(poller, introductions);
    } catch (const Error&) {
        trouble = std::current_exception();
    }
    for (Introduction& introduction : introductions) admit(std::move(introduction));
    if (trouble) std::rethrow_exception(trouble);

    for (auto next = peers_.begin(); next != peers_.end();) {
        const int member = next->first;
        Peer& peer = next++->second;
        std::vector<ControlMessage> letters;
        std::erase_if(peer.connections, [&](Connection& connection) {
            return poller.ready(connection.socket.get()) && !read(connection, peer, letters);
        });
        write(peer);
        for (ControlMessage& letter : letters) listener.on_letter(member, std::move(letter));
        if (peer.connections.empty() && !connector_.greeting(member)) {
            listener.on_loss(member, peers_.extract(member).mapped().loss);
        }
    }
}

void ControlMesh::hang_up(Time deadline) {
    std::list<Connection> open;
    for (auto& [member, peer] : peers_) open.splice(open.end(), peer.connections);
    for (const Connection& connection : open) shutdown(connection.socket.get(), SHUT_WR);
    while (!open.empty() && Clock::now() < deadline) {
        Poller poller;
        poller.wake_by(deadline);
        for (const Connection& connection : open) poller.watch(connection.socket.get(), POLLIN);
        poller.wait();
        Peer nobody;
        std::vector<ControlMessage> unwanted;
        std::erase_if(open,
                      [&](Connection& one) { return poller.ready(one.socket.get()) && !read(one, nobody, unwanted); });
    }
}

void ControlMesh::admit(Introduction introduction) {
    if (const uint64_t key = introduction.key; key != 0) {
        streams_.insert_or_assign(key, std::move(introduction));
    } else if (introduction.socket) {
        peers_[introduction.member].connections.push_back({std::move(introduction.socket), {}});
    } else {
        peers_[introduction.member].loss = {introduction.failure, introduction.refused};
    }
}

void ControlMesh::write(Peer& peer) {
    if (peer.outbox.empty() || peer.connections.empty()) return;
    try {
        const size_t written = write_some(peer.connections.front().socket, peer.outbox);
        peer.outbox.erase(peer.outbox.begin(), peer.outbox.begin() + static_cast<ptrdiff_t>(written));
    } catch (const Error&) {
        peer.outbox.clear();  // reading finds the end too, but after the member's last letters
    }
}

// Says whether the connection is still good.
bool ControlMesh::read(Connection& connection, Peer& peer, std::vector<ControlMessage>& letters) {
    try {
        Message& inbox = connection.inbox;
        std::array<std::byte, 16 * kib> piece{};
        inbox.insert(inbox.end(), piece.begin(), piece.begin() + read_some(connection.socket, piece));
        unframe(inbox, letters);
        return true;
    } catch (const Error& error) {
        peer.loss = {error.what(), false};
        return false;
    }
}

}  // namespace comm
