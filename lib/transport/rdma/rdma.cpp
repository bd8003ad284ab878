#include "lib/transport/rdma/rdma.hpp"

#include <thread>

#include "lib/transport/rdma/link.hpp"

namespace comm {
namespace rdma {
namespace {

class RdmaHandshake final : public Handshake {
public:
    RdmaHandshake(std::unique_ptr<RdmaLink> link, bool leads, const Settings& settings)
        : link_(std::move(link)), address_(link_->rails().address()), leads_(leads), settings_(&settings) {}

    [[nodiscard]] Message address() const override { return address_; }
    void connect(Bytes peer_address) override { link_->rails().connect(peer_address, leads_, *settings_); }

    std::unique_ptr<Link> prove() override {
        link_->poll();
        return link_->rails().proven() ? std::move(link_) : nullptr;
    }

private:
    std::unique_ptr<RdmaLink> link_;
    Message address_;
    bool leads_;
    const Settings* settings_;
};

class RdmaTransport final : public Transport {
public:
    explicit RdmaTransport(const TransportContext& context)
        : settings_(&context.settings), log_(&context.log), ports_(find_ports(context)), cache_(ports_, context.log) {}

    [[nodiscard]] const char* name() const override { return "rdma"; }
    [[nodiscard]] bool crosses_hosts() const override { return true; }
    // Typical of a 100 Gb/s fabric, and the same on every rank whatever its cards.
    [[nodiscard]] LinkCost cost() const override {
        return {.latency = 2e-6F, .overhead = 0.3e-6F, .per_byte = 1 / 12e9F, .slice = 512 * kib};
    }

    std::unique_ptr<Handshake> prepare(const Pairing& pairing) override {
        auto link = std::make_unique<RdmaLink>(ports_, cache_, *log_);
        return std::make_unique<RdmaHandshake>(std::move(link), pairing.leads, *settings_);
    }

    // A card may accept the memory and still have no path to the GPU, which a flush shows.
    void prove_reach(Region& region, std::byte last) override {
        const Registration& registration = cache_.require(region);
        const Time deadline = Clock::now() + std::chrono::seconds(30);
        for (size_t port = 0; port < ports_.size(); ++port) {
            Flush flush(ports_[port], *settings_);
            flush.start(&region.bytes().back(), registration.regions[port]->rkey);
            while (!flush.done()) {
                if (Clock::now() > deadline)
                    throw Error(COMM_ERR_TIMEOUT, "{} gets no answer from the GPU", ports_[port].name());
                std::this_thread::sleep_for(std::chrono::microseconds(100));
            }
            if (flush.byte_read() != last) {
                throw Error(COMM_ERR_DEVICE, "{} reads wrong bytes from the GPU (check the IOMMU and PCIe ACS)",
                            ports_[port].name());
            }
        }
    }

private:
    const Settings* settings_;
    const Log* log_;
    std::vector<Port> ports_;
    RegistrationCache cache_;
};

}  // namespace
}  // namespace rdma

std::unique_ptr<Transport> open_rdma(const TransportContext& context) {
    return std::make_unique<rdma::RdmaTransport>(context);
}

}  // namespace comm
