#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace comm::tools {

using Json = nlohmann::ordered_json;

// On one line. Hosts' names, arguments and settings need not be UTF-8: a byte that is not becomes U+FFFD.
inline std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace comm::tools
