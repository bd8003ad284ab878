#pragma once

#include "lib/transport/transport.hpp"

namespace comm {

// Loads a shared library that implements <comm/transport.h>. One that does not is a COMM_ERR_ARGUMENT.
std::unique_ptr<Transport> open_plugin(const std::string& path, const TransportContext& context);

}  // namespace comm
