// The ways to init that need no allgather from the caller.
#include <comm/comm.h>

#include "bootstrap/guest.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/unique_id.hpp"
#include "lib/api/boundary.hpp"
#include "lib/api/init.hpp"

namespace comm {
namespace {

comm_t meet(const meeting::Invitation& invitation, const Settings& settings, const comm_config_t* config) {
    const auto allgather = [&](Bytes mine, MutableBytes all, Duration /*the default, if any setting is bad*/) {
        if (invitation.size == 1 && !invitation.venue.open) return copy_bytes(all, mine);
        meeting::attend(invitation, mine, all, settings.timeout, Log(settings.debug, invitation.rank));
    };
    return make_communicator(invitation.rank, invitation.size, allgather, config);
}

}  // namespace
}  // namespace comm

using namespace comm;

comm_status_t comm_init(comm_t* comm, const comm_config_t* config) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        const Settings settings = read_meeting_settings(config);
        *comm = meet(meeting::read_invitation(meeting::read_ancestry(), settings), settings, config);
    });
}

comm_status_t comm_get_unique_id(comm_unique_id_t* id) { return comm_get_unique_id_with(id, nullptr); }

comm_status_t comm_get_unique_id_with(comm_unique_id_t* id, const comm_config_t* config) {
    return guarded([&] {
        required(id, "id") = {};
        *id = meeting::make_unique_id(read_meeting_settings(config));
    });
}

comm_status_t comm_init_rank(comm_t* comm, int size, const comm_unique_id_t* id, int rank,
                             const comm_config_t* config) {
    return guarded([&] {
        required(comm, "comm") = nullptr;
        *comm =
            meet({rank, size, meeting::decode_unique_id(required(id, "id"))}, read_meeting_settings(config), config);
    });
}
