// The RDMA transport, for InfiniBand and RoCE. docs/rdma.md describes its protocol.
#pragma once

#include <memory>

#include "lib/transport/transport.hpp"

namespace comm {

std::unique_ptr<Transport> open_rdma(const TransportContext& context);

}  // namespace comm
