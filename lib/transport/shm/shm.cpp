#include "lib/base/system.hpp"
#include "lib/net/local_socket.hpp"
#include "lib/net/socket.hpp"
#include "lib/transport/shm/link.hpp"
#include "lib/transport/transport.hpp"

namespace comm::shm {
namespace {

// The leader listens. The other end connects, and hands over new shared memory together with the link's key.
// Each then writes the key there and waits to see the other's.
class ShmHandshake final : public Handshake {
public:
    explicit ShmHandshake(const Pairing& pairing) : pairing_(pairing) {
        if (pairing_.leads) listener_ = listen_locally(name_);
    }

    [[nodiscard]] Message address() const override { return Writer().put(name_).message(); }

    void connect(Bytes peer_address) override {
        if (pairing_.leads) return;
        socket_ = connect_locally(Reader(peer_address).get<uint64_t>());
        const Descriptor file = make_memory_file("libcomm-link", sizeof(Shared));
        map(file);
        if (!send_notice(socket_, {Notice::Kind::hello, pairing_.key}, file))
            throw system_error("hand over shared memory");
    }

    std::unique_ptr<Link> prove() override {
        while (!socket_) accept();
        if (channel(!pairing_.leads).proof.load(std::memory_order_acquire) != pairing_.key) return nullptr;
        return std::make_unique<ShmLink>(std::move(socket_), std::move(memory_), pairing_.leads);
    }

private:
    // The peer has connected by now, so its hello waits among whatever strangers have sent.
    void accept() {
        Descriptor caller = accept_from(listener_);
        if (!caller) throw Error(COMM_ERR_SYSTEM, "the peer's connection did not reach this rank's Unix socket");
        try {
            const std::optional<Received> hello = receive_notice(caller);
            if (!hello || hello->notice.value != pairing_.key) return;
            map(hello->file);
            socket_ = std::move(caller);
        } catch (const Error& error) {
            if (error.status() != COMM_ERR_PEER_LOST) throw;
        }
    }

    void map(const Descriptor& file) {
        memory_ = Mapping(file, Mapping::Access::write);
        if (memory_.bytes().size() < sizeof(Shared)) throw Error(COMM_ERR_SYSTEM, "the shared memory is too short");
        channel(pairing_.leads).proof.store(pairing_.key, std::memory_order_release);
    }

    [[nodiscard]] Channel& channel(bool from_leader) const { return shared_in(memory_).channels[from_leader]; }

    Pairing pairing_;
    uint64_t name_ = random_number();
    Descriptor listener_;
    Descriptor socket_;
    Mapping memory_;
};

class ShmTransport final : public Transport {
public:
    [[nodiscard]] const char* name() const override { return "shm"; }
    [[nodiscard]] bool crosses_hosts() const override { return false; }
    [[nodiscard]] bool shares_memory() const override { return true; }
    [[nodiscard]] LinkCost cost() const override {
        return {.latency = 1e-7F, .overhead = 1e-7F, .per_byte = 1e-10F, .slice = frame_ring};
    }
    std::unique_ptr<Handshake> prepare(const Pairing& pairing) override {
        return std::make_unique<ShmHandshake>(pairing);
    }
};

}  // namespace
}  // namespace comm::shm

std::unique_ptr<comm::Transport> comm::open_shm() { return std::make_unique<shm::ShmTransport>(); }
