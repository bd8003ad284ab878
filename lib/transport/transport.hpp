// How links are made. Nothing here blocks, and every failure is a thrown Error.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "lib/base/log.hpp"
#include "lib/base/pci.hpp"
#include "lib/base/settings.hpp"
#include "lib/base/wire.hpp"
#include "lib/topology/topology.hpp"
#include "lib/transport/link.hpp"

namespace comm {

// One end of a link in the making. The two ends swap addresses, connect, and prove the link with a small write.
// If either end throws, both take the next transport, and the error's text is logged as the reason.
class Handshake {
public:
    virtual ~Handshake() = default;

    [[nodiscard]] virtual Message address() const = 0;
    // The peer may not have connected its own end yet.
    virtual void connect(Bytes peer_address) = 0;
    // Called again and again once both ends have connected, until it returns the proven link.
    virtual std::unique_ptr<Link> prove() = 0;
};

// The other end of a link to be made.
struct Pairing {
    int member;    // the peer's rank in the job's first communicator
    bool leads;    // true at exactly one end
    uint64_t key;  // the same at both ends, secret, and of this link alone
};

// Opened once for a job and used by its control thread. It outlives its handshakes and links.
class Transport {
public:
    virtual ~Transport() = default;

    [[nodiscard]] virtual const char* name() const = 0;
    [[nodiscard]] virtual bool crosses_hosts() const = 0;
    [[nodiscard]] virtual LinkCost cost() const = 0;
    virtual std::unique_ptr<Handshake> prepare(const Pairing& pairing) = 0;

    // From any thread: whether its links have an IpcChannel, and a proof that they will reach a region on a GPU, whose
    // last byte is known. It throws the reason if they will not.
    [[nodiscard]] virtual bool has_ipc() const { return false; }
    virtual void prove_reach(Region& /*region*/, std::byte /*last*/) {
        throw Error(COMM_ERR_UNSUPPORTED, "{} moves only host memory", name());
    }
};

class Connector;

// What a transport is opened with. All of it outlives the transport.
struct TransportContext {
    const Settings& settings;
    const Log& log;
    Connector* connector = nullptr;   // null where the transport is opened only to probe, and makes no link
    int rank = 0;                     // the process's, in the job
    std::optional<PciAddress> gpu{};  // that of the job's first communicator
};

// Opens an entry of COMM_TRANSPORTS. Throws COMM_ERR_UNSUPPORTED if this build or machine has no such thing,
// COMM_ERR_SYSTEM if it has one that does not work, and COMM_ERR_ARGUMENT for a setting that init must refuse.
std::unique_ptr<Transport> open_transport(const std::string& entry, const TransportContext& context);

// What it chooses among. A plug-in that does not implement <comm/transport.h> is a COMM_ERR_ARGUMENT.
std::unique_ptr<Transport> open_shm();
std::unique_ptr<Transport> open_tcp(const TransportContext& context);
std::unique_ptr<Transport> open_plugin(const std::string& path, const TransportContext& context);

}  // namespace comm
