#pragma once

#include "tools/top/view.hpp"

namespace comm::top {

// Of the table. It has no control character, whatever names users have chosen.
struct Line {
    enum class Style : uint8_t { plain, heading, verdict, alert };

    std::string text;
    Style style = Style::plain;
};

[[nodiscard]] std::vector<Line> table_of(const std::vector<JobView>& jobs);
[[nodiscard]] std::string json_of(const std::vector<JobView>& jobs);
// In Prometheus's text format.
[[nodiscard]] std::string metrics_of(const std::vector<JobView>& jobs);

}  // namespace comm::top
