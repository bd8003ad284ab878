#pragma once

#include <functional>

#include "lib/control/control.hpp"
#include "lib/gpu/places.hpp"
#include "lib/gpu/proxy.hpp"

namespace comm::gpu {

// Which way GPU buffers take to each peer, and why no better one. Once made, any thread may ask.
class Tiers {
public:
    struct Tier {
        const char* name;
        std::string reason;
    };
    // The communicator's own allgather.
    using Exchange = std::function<void(Bytes mine, MutableBytes all)>;

    // Probes the tiers, and sets `proxy` up for those that work. Every rank takes part, even one without a GPU.
    // `segment` is null if this process has none.
    Tiers(Control& control, const Settings& settings, Proxy* proxy, const std::shared_ptr<segment::Segment>& segment,
          const Exchange& exchange);

    [[nodiscard]] Tier to(int peer) const;
    [[nodiscard]] const Places& places() const { return places_; }
    // The same on every rank.
    [[nodiscard]] Gpus gpus() const { return gpus_; }

private:
    struct Offer;

    void read_mark(Proxy& proxy, Bytes memory) const;
    void probe_sharing(Proxy* proxy, const Exchange& exchange);
    Bytes open_arena(Proxy& proxy, int peer, const Offer& offer, std::string failure);
    void probe_nics(Proxy& proxy);
    [[nodiscard]] const Transport* transport_to(int peer) const;
    [[nodiscard]] std::string why_not_shared(int peer, const Transport* transport) const;

    Control& control_;
    Duration timeout_;
    DeviceTiers allowed_;
    Places places_;
    Gpus gpus_ = Gpus::none;
    // Each is a reason, or empty where the probe succeeded.
    std::map<int, std::string> unshared_;  // by rank of this host
    std::map<const Transport*, std::string> unreached_;
};

}  // namespace comm::gpu
