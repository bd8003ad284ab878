#pragma once

#include <string>
#include <vector>

#include "tools/doctor/findings.hpp"
#include "tools/doctor/links.hpp"

namespace comm::doctor {

// One line. `hosts` and `problems` have each rank's, and `host` is all that was found on the first.
[[nodiscard]] std::string json_report(const std::vector<std::string>& hosts,
                                      const std::vector<std::vector<Problem>>& problems, const Findings& host,
                                      const Findings& job, const std::vector<Link>& links);

}  // namespace comm::doctor
