#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace comm::meeting {

// Where a job's ranks look for their host: on any of the ports, under any of the names.
struct Venue {
    uint64_t job = 0;
    std::vector<std::string> names;  // of one machine, or its addresses
    std::vector<uint16_t> ports;
    std::string host = "rank 0";  // for messages
    bool open = false;            // the host is known to have listened, so if nothing does now, it is gone
};

// Either family may be missing.
inline std::vector<std::string> this_machine() { return {"127.0.0.1", "::1"}; }

}  // namespace comm::meeting
