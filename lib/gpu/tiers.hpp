#pragma once

#include <functional>

#include "lib/control/control.hpp"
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
    Tiers(Control& control, const Settings& settings, Proxy* proxy, const Exchange& exchange);

    [[nodiscard]] Tier to(int peer) const;

private:
    void read_mark(Proxy& proxy, Bytes frames) const;
    void probe_sharing(Proxy* proxy, const Exchange& exchange);
    void probe_nics(Proxy& proxy);
    [[nodiscard]] const Transport* transport_to(int peer) const;
    [[nodiscard]] std::string why_not_shared(int peer, const Transport* transport) const;

    Control& control_;
    Duration timeout_;
    DeviceTiers allowed_;
    // Each is a reason, or empty where the probe succeeded.
    std::map<int, std::string> unshared_;  // by rank of this host
    std::map<const Transport*, std::string> unreached_;
};

}  // namespace comm::gpu
