#include "collectives/planner.hpp"

#include "collectives/algorithms.hpp"

namespace comm {

Plan plan(const Shape& shape, const Topology& /*topology*/, const Policy& /*policy*/, Schedule& schedule) {
    if (shape.collective == Collective::barrier) {
        dissemination_barrier(schedule, 4);
        return {"dissemination", 0};
    }
    direct(schedule, shape);
    return {"direct", 0};
}

std::vector<std::string_view> algorithm_names(Collective collective) {
    return {collective == Collective::barrier ? "dissemination" : "direct"};
}

}  // namespace comm
