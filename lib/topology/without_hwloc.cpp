#include "lib/topology/host_layout.hpp"

namespace comm {

const HostLayout& host_layout() {
    static const HostLayout flat;
    return flat;
}

}  // namespace comm
