#pragma once

#include <string>
#include <vector>

namespace comm::tools {

// Prints who waited for whom in timelines of COMM_TRACE, or why a file cannot be used. Returns the exit status.
int summarize_traces(const std::vector<std::string>& files, bool json);

}  // namespace comm::tools
