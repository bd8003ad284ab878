#pragma once

#include "tools/top/sample.hpp"

namespace comm::top {

// Asks all of this user's jobs that have a rank on this host, side by side. It returns as soon as every rank that can
// be reached has answered, or else once the answers have stopped coming.
[[nodiscard]] std::vector<JobSample> survey_jobs();

}  // namespace comm::top
