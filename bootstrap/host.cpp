#include "bootstrap/host.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include "bootstrap/reception.hpp"
#include "lib/base/error.hpp"
#include "lib/base/system.hpp"
#include "lib/net/socket.hpp"

namespace comm::meeting {
namespace {

// Without this, a second rank 0 would take the next port and split the ranks. An abstract socket's name is a lock
// that has the scope of a port and dies with its process. Nothing is returned if another holds it.
std::optional<Descriptor> claim(uint64_t job, uint16_t first_port) {
    Descriptor held = Descriptor::from([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); });
    sockaddr_un name{AF_UNIX, {}};
    fmt::format("libcomm-meeting-{:08x}-{}", job >> 32, first_port).copy(&name.sun_path[1], sizeof name.sun_path - 1);
    // A sandbox that forbids such sockets costs only that check.
    if (held && bind(held.get(), reinterpret_cast<sockaddr*>(&name), sizeof name) != 0 && errno == EADDRINUSE)
        return {};
    return held;
}

std::thread start_reception(Descriptor listener, uint64_t job, int leaving) {
    return start_thread("comm-meeting", [reception = std::make_shared<Reception>(std::move(listener), job), leaving] {
        reception->run(leaving);
    });
}

}  // namespace

void host_in_background(Descriptor listener, uint64_t job) { start_reception(std::move(listener), job, -1).detach(); }

std::unique_ptr<Host> Host::open(std::span<const uint16_t> ports, uint64_t job) {
    std::optional<Descriptor> held = claim(job, ports.front());
    if (!held) return nullptr;
    for (const uint16_t port : ports) {
        if (Descriptor listener = listen_on(port))
            return std::make_unique<Host>(std::move(*held), std::move(listener), job);
    }
    throw Error(COMM_ERR_SYSTEM,
                "rank 0 cannot listen for the other ranks: port {}{} taken (name a free one in COMM_ROOT)",
                ports.front(), ports.size() == 1 ? " is" : " and its substitutes are");
}

Host::Host(Descriptor claim, Descriptor listener, uint64_t job)
    : claim_(std::move(claim)),
      port_(port_of(listener)),
      thread_(start_reception(std::move(listener), job, leaving_.descriptor())) {}

Host::~Host() {
    leaving_.ring();
    thread_.join();
}

}  // namespace comm::meeting
