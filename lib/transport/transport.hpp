// How links are made. Nothing here blocks, and every failure is a thrown Error.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "lib/base/log.hpp"
#include "lib/base/pci.hpp"
#include "lib/base/settings.hpp"
#include "lib/base/waker.hpp"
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
    [[nodiscard]] virtual Duration longest_proof() const { return 30s; }
};

// The other end of a link to be made.
struct Pairing {
    enum class Purpose : uint8_t {
        first,    // the pair has no link yet
        repair,   // its path has failed
        upgrade,  // its path works, but is of a later transport
    };

    int member;              // the peer's rank in the job's first communicator
    bool leads;              // true at exactly one end
    uint64_t key;            // the same at both ends, secret, and of this link alone
    Waker* waker = nullptr;  // of the thread that will use the link
    Purpose purpose = Purpose::first;
    bool has_fallback = false;  // another transport comes next
};

// Opened once for a job and used by its control thread. It outlives its handshakes and links.
class Transport {
public:
    // Counts, so that each communicator can tell what is new to it.
    struct Events {
        uint64_t failures = 0;    // some of its links have failed, in use or not
        uint64_t recoveries = 0;  // links that could not be made may now succeed

        bool operator==(const Events&) const = default;
    };

    // The pairs of ports that join two ranks.
    struct Rails {
        size_t working = 0;
        size_t expected = 0;
    };

    virtual ~Transport() = default;

    [[nodiscard]] virtual const char* name() const = 0;
    [[nodiscard]] virtual bool crosses_hosts() const = 0;
    [[nodiscard]] virtual LinkCost cost() const = 0;
    virtual std::unique_ptr<Handshake> prepare(const Pairing& pairing) = 0;

    // For a transport whose links share connections: messages from and to its counterparts, by member.
    virtual void on_message(int /*member*/, Bytes /*message*/) {}
    virtual std::vector<std::pair<int, Message>> take_messages() { return {}; }
    // Whether a pair that had to do without it should try it again.
    [[nodiscard]] virtual bool may_recover() const { return false; }
    [[nodiscard]] virtual Events events() const { return {}; }
    // None unless it has a connection to the member that works.
    [[nodiscard]] virtual Rails rails_to(int /*member*/) { return {}; }

    // From any thread: whether its links are shared memory, and a proof that they will reach a region on a GPU, whose
    // last byte is known. It throws the reason if they will not.
    [[nodiscard]] virtual bool shares_memory() const { return false; }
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
    // From any thread, when the transport has messages or events, or a handshake may go on.
    std::function<void()> wake_control = [] {};
};

// Opens an entry of COMM_TRANSPORTS. Throws COMM_ERR_UNSUPPORTED if this build or machine has no such thing,
// COMM_ERR_SYSTEM if it has one that does not work, and COMM_ERR_ARGUMENT for a setting that init must refuse.
std::unique_ptr<Transport> open_transport(const std::string& entry, const TransportContext& context);

// What it chooses among. A plug-in that does not implement <comm/transport.h> is a COMM_ERR_ARGUMENT.
std::unique_ptr<Transport> open_shm();
std::unique_ptr<Transport> open_tcp(const TransportContext& context);
std::unique_ptr<Transport> open_plugin(const std::string& path, const TransportContext& context);

}  // namespace comm
