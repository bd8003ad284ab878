#pragma once

#include "lib/transport/transport.hpp"

namespace comm {

std::unique_ptr<Transport> open_tcp(const TransportContext& context);

}  // namespace comm
