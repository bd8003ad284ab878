// A communicator as a group holds it, and the config that it is made with.
#pragma once

#include "adapters/torch/work.hpp"

namespace comm_torch {

using Handle = std::shared_ptr<comm_communicator>;

// The last copy destroys `comm`, which `lifetime` counts until then.
Handle own(comm_t comm, std::shared_ptr<Lifetime> lifetime);

// A negative timeout leaves it to COMM_TIMEOUT.
class Config : public comm_config_t {
public:
    Config(std::string for_errors, std::chrono::milliseconds longest_wait, int ordinal = COMM_HOST);
    Config(const Config&) = delete;
    Config& operator=(const Config&) = delete;

private:
    std::string name_;
    std::string timeout_;
};

}  // namespace comm_torch
