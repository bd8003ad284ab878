// The ways to init that need no allgather from the caller.
#include <comm/comm.h>

#include "bootstrap/client.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/unique_id.hpp"
#include "lib/api/boundary.hpp"
#include "lib/api/init.hpp"

namespace comm {
namespace {

comm_t init_over_tcp(const bootstrap::LaunchInfo& launch, const Settings& settings, const comm_config_t* config) {
    const auto allgather = [&](Bytes mine, MutableBytes all, Duration /*the default, if any setting is bad*/) {
        if (launch.size == 1 && !launch.root.started) return copy_bytes(all, mine);
        bootstrap::allgather(launch, mine, all, settings.timeout, Log(settings.debug, launch.rank));
    };
    return make_communicator(launch.rank, launch.size, allgather, config);
}

}  // namespace
}  // namespace comm

using namespace comm;

comm_status_t comm_init(comm_t* comm, const comm_config_t* config) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        const Settings settings = read_bootstrap_settings(config);
        *comm = init_over_tcp(bootstrap::read_launch_info(bootstrap::read_ancestry(), settings), settings, config);
    });
}

comm_status_t comm_get_unique_id(comm_unique_id_t* id) { return comm_get_unique_id_with(id, nullptr); }

comm_status_t comm_get_unique_id_with(comm_unique_id_t* id, const comm_config_t* config) {
    return guarded([&] {
        required(id, "id") = {};
        *id = bootstrap::make_unique_id(read_bootstrap_settings(config));
    });
}

comm_status_t comm_init_rank(comm_t* comm, int size, const comm_unique_id_t* id, int rank,
                             const comm_config_t* config) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        *comm = init_over_tcp({rank, size, bootstrap::decode_unique_id(required(id, "id"))},
                              read_bootstrap_settings(config), config);
    });
}
