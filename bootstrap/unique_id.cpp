#include <unistd.h>

#include <bit>

#include "bootstrap/root_address.hpp"
#include "bootstrap/server.hpp"
#include "lib/base/error.hpp"
#include "lib/base/hash.hpp"
#include "lib/base/system.hpp"
#include "lib/net/interfaces.hpp"
#include "lib/net/socket.hpp"

namespace comm::bootstrap {
namespace {

struct UniqueId {
    uint64_t checksum;  // of the rest
    uint64_t job;
    uint32_t process;
    uint16_t port;
    std::array<uint8_t, 6> unused;
    AddressList addresses;  // loopback goes without saying
};

uint64_t checksum_of(const UniqueId& fields) {
    const auto id = std::bit_cast<comm_unique_id_t>(fields);
    return hash(std::string_view(id.bytes, sizeof id.bytes).substr(sizeof fields.checksum));
}

}  // namespace

comm_unique_id_t make_unique_id(const Settings& settings) {
    Descriptor listener = listen_in(settings.port_range);
    UniqueId fields{0, random_number(), static_cast<uint32_t>(getpid()), port_of(listener), {}, {}};
    fields.addresses = offered_addresses(settings.socket_ifname);
    fields.checksum = checksum_of(fields);
    BootstrapServer::start_detached(std::move(listener), fields.job);
    return std::bit_cast<comm_unique_id_t>(fields);
}

RootAddress decode_unique_id(const comm_unique_id_t& id) {
    const auto fields = std::bit_cast<UniqueId>(id);
    if (fields.checksum != checksum_of(fields)) {
        throw Error(COMM_ERR_ARGUMENT,
                    "the unique id is not one from comm_get_unique_id: copy all {} bytes, zeros included", sizeof id);
    }
    RootAddress root{.job = fields.job,
                     .names = this_host(),
                     .ports = {fields.port},
                     .owner = fmt::format("the process that made the unique id (pid {})", fields.process),
                     .started = true};
    for (const Address& address : fields.addresses.unpacked()) root.names.push_back(address.text());
    return root;
}

}  // namespace comm::bootstrap
