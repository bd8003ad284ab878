// The only transport that the targets have, since a real one would connect to whatever a peer's card named.
#include "lib/transport/loopback.hpp"
#include "lib/transport/transport.hpp"

namespace comm {
namespace {

struct IdleTransport final : Transport {
    struct IdleHandshake final : Handshake {
        [[nodiscard]] Message address() const override { return {}; }
        void connect(Bytes peer_address) override { Reader(peer_address).get<uint8_t>(); }
        std::unique_ptr<Link> prove() override { return std::make_unique<LoopbackLink>(); }
    };

    explicit IdleTransport(std::string name) : text(std::move(name)) {}
    [[nodiscard]] const char* name() const override { return text.c_str(); }
    [[nodiscard]] bool crosses_hosts() const override { return true; }
    [[nodiscard]] LinkCost cost() const override { return {}; }
    std::unique_ptr<Handshake> prepare(const Pairing& /*pairing*/) override {
        return std::make_unique<IdleHandshake>();
    }

    std::string text;
};

}  // namespace

std::unique_ptr<Transport> open_transport(const std::string& entry, const TransportContext& /*context*/) {
    return std::make_unique<IdleTransport>(entry);
}

}  // namespace comm
