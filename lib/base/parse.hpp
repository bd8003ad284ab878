// Values as people type them. A parser that refuses one throws COMM_ERR_ARGUMENT, whose text says what is allowed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/base/settings.hpp"

namespace comm {

// Without the spaces around it, or the pair of quotes that an env file may leave.
std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
// Short, and with escapes for what would break a line of a log.
std::string printable(std::string_view text, size_t longest = 200);
// The trimmed entries between commas, leaving out empty ones.
std::vector<std::string_view> split_list(std::string_view text);

// Decimal, or hexadecimal after 0x.
int parse_integer(std::string_view text, int least, int most);
bool parse_boolean(std::string_view text);
// Seconds unless it has a unit; "none" is `forever`.
Duration parse_duration(std::string_view text);
HostAndPort parse_host_and_port(std::string_view text);
PortRange parse_port_range(std::string_view text);
// CIDR, as in 10.0.0.0/8 or fd00::/16. An address alone is a range of one.
AddressRange parse_address_range(std::string_view text);
NameList parse_name_list(std::string_view text, bool with_ports);

}  // namespace comm
