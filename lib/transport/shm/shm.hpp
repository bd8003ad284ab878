#pragma once

#include "lib/transport/transport.hpp"

namespace comm {

std::unique_ptr<Transport> open_shm();

}  // namespace comm
