// Text as people type and read it. Each parser throws a UsageError that names `option`.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace comm::tools {

[[nodiscard]] std::string lowered(std::string_view text);

// In lower case, without spaces, hyphens or underscores: "All_Reduce" becomes "allreduce".
[[nodiscard]] std::string folded(std::string_view name);

// With a question mark for each control character.
[[nodiscard]] std::string printable(std::string text);

[[nodiscard]] std::vector<std::string_view> split_at_commas(std::string_view list);

// Bytes, from "8", "4K", "4kb", "4 KiB" or "1.5M". Every unit is a power of 1024.
[[nodiscard]] size_t parse_size(std::string_view option, std::string_view text);

[[nodiscard]] int parse_integer(std::string_view option, std::string_view text, int least, int most);

[[nodiscard]] double parse_number(std::string_view option, std::string_view text);

}  // namespace comm::tools
