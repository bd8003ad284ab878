#include "collectives/algorithms.hpp"

namespace comm {

// Each round multiplies by `radix` the number of ranks that this one has heard from.
void dissemination_barrier(Schedule& s, int radix) {
    for (int heard = 1; heard < s.size(); heard *= radix) {
        for (int d = heard; d < heard * radix && d < s.size(); d += heard) s.signal(s.ahead(d));
        for (int d = heard; d < heard * radix && d < s.size(); d += heard) s.wait(s.behind(d));
        s.end_round();
    }
}

}  // namespace comm
