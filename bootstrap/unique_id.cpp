#include "bootstrap/unique_id.hpp"

#include <unistd.h>

#include <bit>

#include "bootstrap/host.hpp"
#include "lib/base/error.hpp"
#include "lib/base/hash.hpp"
#include "lib/base/system.hpp"
#include "lib/net/interfaces.hpp"
#include "lib/net/socket.hpp"

namespace comm::meeting {
namespace {

struct Layout {
    uint64_t checksum;  // of the rest
    uint64_t job;
    uint32_t process;
    uint16_t port;
    std::array<uint8_t, 10> unused;
    std::array<Address, 6> addresses;  // loopback goes without saying
};

uint64_t checksum_of(const Layout& layout) {
    const auto id = std::bit_cast<comm_unique_id_t>(layout);
    return hash(std::string_view(id.bytes, sizeof id.bytes).substr(sizeof layout.checksum));
}

}  // namespace

comm_unique_id_t make_unique_id(const Settings& settings) {
    Descriptor listener = listen_in(settings.port_range);
    Layout layout{0, random_number(), static_cast<uint32_t>(getpid()), port_of(listener), {}, {}};
    size_t count = 0;
    for (const InterfaceAddress& local : local_addresses(settings.socket_ifname)) {
        if (!local.address.is_loopback() && count < layout.addresses.size()) layout.addresses[count++] = local.address;
    }
    layout.checksum = checksum_of(layout);
    host_in_background(std::move(listener), layout.job);
    return std::bit_cast<comm_unique_id_t>(layout);
}

Venue decode_unique_id(const comm_unique_id_t& id) {
    const auto layout = std::bit_cast<Layout>(id);
    if (layout.checksum != checksum_of(layout)) {
        throw Error(COMM_ERR_ARGUMENT,
                    "the unique id is not one from comm_get_unique_id: copy all {} bytes, zeros included", sizeof id);
    }
    Venue venue{.job = layout.job,
                .names = this_machine(),
                .ports = {layout.port},
                .host = fmt::format("the process that made the unique id (pid {})", layout.process),
                .open = true};
    for (const Address& address : layout.addresses) {
        if (!address.empty()) venue.names.push_back(address.text());
    }
    return venue;
}

}  // namespace comm::meeting
