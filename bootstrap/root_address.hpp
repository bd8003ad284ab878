#pragma once

#include <string>
#include <vector>

#include "lib/base/settings.hpp"

namespace comm::bootstrap {

// Where a job's ranks look for the bootstrap server: on any of the ports, under any of the names.
struct RootAddress {
    uint64_t job = 0;
    std::vector<std::string> names;  // of one host, or its addresses
    std::vector<uint16_t> ports;
    std::string owner = "rank 0";  // the process that runs the server, for messages
    bool started = false;          // the server is known to have listened, so if nothing does now, it is gone
};

// Either family may be missing.
inline std::vector<std::string> this_host() { return {"127.0.0.1", "::1"}; }

// A unique id is a root address in 128 bytes. Making one starts a bootstrap server in this process.
comm_unique_id_t make_unique_id(const Settings& settings);
// Throws COMM_ERR_ARGUMENT for bytes that `make_unique_id` did not make.
RootAddress decode_unique_id(const comm_unique_id_t& id);

}  // namespace comm::bootstrap
