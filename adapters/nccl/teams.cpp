// The queries of nccl_device.h, which cannot return an error. No rank's kernels reach another's memory, so the team
// that is "load/store accessible" is the rank alone, as are its CFT teams, and its rail is the world.
#include "adapters/nccl/communicator.hpp"

namespace comm::nccl {

struct Team {
    int size;
    int rank;
    int stride;
};

NCCL_FUNCTION(Team, ncclTeamWorld, const Communicator* comm) { return {comm->size(), comm->rank(), 1}; }
NCCL_FUNCTION(Team, ncclTeamLsa, const Communicator* /*comm*/) { return {1, 0, 1}; }
NCCL_FUNCTION(Team, ncclTeamCft, const Communicator* comm, int /*mode*/) { return ncclTeamLsa(comm); }
NCCL_FUNCTION(Team, ncclTeamCftMultimem, const Communicator* comm) { return ncclTeamLsa(comm); }
NCCL_FUNCTION(Team, ncclTeamRail, const Communicator* comm) { return ncclTeamWorld(comm); }

NCCL_FUNCTION(int, ncclTeamRankToWorld, const Communicator* comm, Team team, int rank) {
    return comm->rank() + ((rank - team.rank) * team.stride);
}

NCCL_FUNCTION(int, ncclTeamRankToLsa, const Communicator* /*comm*/, Team team, int rank) {
    return (rank - team.rank) * team.stride;
}

// A slot carries 8 bytes of an element.
NCCL_FUNCTION(int, ncclLLA2ACalcSlots, int elements, int element_bytes) { return elements * ((element_bytes + 7) / 8); }

}  // namespace comm::nccl
