#pragma once

#include "collectives/planner.hpp"

namespace comm {

void dissemination_barrier(Schedule& s, int radix);
void direct(Schedule& s, const Shape& shape);

}  // namespace comm
