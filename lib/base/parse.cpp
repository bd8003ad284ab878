#include "lib/base/parse.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cmath>
#include <optional>

#include "lib/base/error.hpp"

namespace comm {
namespace {

constexpr std::string_view spaces = " \t\r\n";
constexpr int last_port = 65535;

std::string_view without_spaces(std::string_view text) {
    const size_t first = text.find_first_not_of(spaces);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(spaces) + 1 - first);
}

bool strip(std::string_view& text, std::string_view prefix) {
    if (!text.starts_with(prefix)) return false;
    text = without_spaces(text.substr(prefix.size()));
    return true;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
    return std::ranges::find(words, word) != words.end();
}

std::optional<int> integer(std::string_view text, int least, int most) {
    text = without_spaces(text);
    strip(text, "+");
    const int base = strip(text, "0x") || strip(text, "0X") ? 16 : 10;
    int value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
    if (error != std::errc() || end != text.end() || value < least || value > most) return {};
    return value;
}

std::optional<double> seconds_in(std::string_view unit) {
    if (is_one_of(unit, {"us", "usec", "microsecond", "microseconds"})) return 1e-6;
    if (is_one_of(unit, {"ms", "msec", "millisecond", "milliseconds"})) return 1e-3;
    if (is_one_of(unit, {"", "s", "sec", "secs", "second", "seconds"})) return 1;
    if (is_one_of(unit, {"m", "min", "mins", "minute", "minutes"})) return 60;
    if (is_one_of(unit, {"h", "hr", "hrs", "hour", "hours"})) return 60 * 60;
    if (is_one_of(unit, {"d", "day", "days"})) return 24 * 60 * 60;
    return {};
}

}  // namespace

std::string_view trimmed(std::string_view text) {
    text = without_spaces(text);
    const bool quoted = text.size() >= 2 && (text.front() == '"' || text.front() == '\'') &&
                        text.find(text.front(), 1) == text.size() - 1;
    return quoted ? without_spaces(text.substr(1, text.size() - 2)) : text;
}

// Not tolower, which follows the caller's locale.
std::string lower_case(std::string_view text) {
    std::string lower(text);
    for (char& letter : lower) {
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
    return lower;
}

std::string printable(std::string_view text, size_t longest) {
    std::string result;
    for (const char letter : text.substr(0, longest)) {
        const auto code = static_cast<unsigned char>(letter);
        result += code < ' ' || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
    }
    return text.size() > longest ? result + "..." : result;
}

std::vector<std::string_view> split_list(std::string_view text) {
    std::vector<std::string_view> entries;
    for (size_t start = 0; start < text.size();) {
        const size_t end = std::min(text.find(',', start), text.size());
        const std::string_view entry = trimmed(text.substr(start, end - start));
        if (!entry.empty()) entries.push_back(entry);
        start = end + 1;
    }
    return entries;
}

int parse_integer(std::string_view text, int least, int most) {
    if (const auto value = integer(text, least, most)) return *value;
    throw Error(COMM_ERR_ARGUMENT, "give a whole number from {} to {}", least, most);
}

bool parse_boolean(std::string_view text) {
    const std::string word = lower_case(text);
    if (is_one_of(word, {"1", "true", "yes", "y", "on"})) return true;
    if (is_one_of(word, {"0", "false", "no", "n", "off"})) return false;
    throw Error(COMM_ERR_ARGUMENT, "give 1, true, yes or on, or else 0, false, no or off");
}

Duration parse_duration(std::string_view text) {
    const std::string lower = lower_case(text);
    std::string_view rest = lower;
    if (is_one_of(rest, {"none", "never", "off", "inf", "infinite", "infinity"})) return forever;
    strip(rest, "+");
    double number = 0;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), number);
    const auto unit = seconds_in(without_spaces({end, rest.end()}));
    // Zero is refused because it means "never" to some tools and "at once" to others.
    if (error != std::errc() || !unit || !std::isfinite(number) || number * *unit < 1e-3) {
        throw Error(COMM_ERR_ARGUMENT,
                    "give a time of at least 1 ms, such as 30 (seconds), 500ms, 10min or 2h, or none");
    }
    return from_seconds(number * *unit);
}

HostAndPort parse_host_and_port(std::string_view text) {
    strip(text, "tcp://");
    const size_t colon = std::min(text.rfind(':'), text.size());
    std::string_view host = without_spaces(text.substr(0, colon));
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) host = host.substr(1, host.size() - 2);
    const auto port = colon < text.size() ? integer(text.substr(colon + 1), 1, last_port) : std::nullopt;
    if (!port || host.empty() || host.find_first_of(bracketed ? "[]/, " : "[]/, :") != std::string_view::npos) {
        throw Error(COMM_ERR_ARGUMENT, "give a host and a port from 1 to 65535, such as node01:29500 or [::1]:29500");
    }
    return {std::string(host), static_cast<uint16_t>(*port)};
}

PortRange parse_port_range(std::string_view text) {
    if (is_one_of(lower_case(text), {"any", "0"})) return {};
    const size_t dash = text.find_first_of("-:");
    const auto first = integer(text.substr(0, dash), 1, last_port);
    const auto last = dash == std::string_view::npos ? first : integer(text.substr(dash + 1), 1, last_port);
    if (!first || !last || *first > *last) {
        throw Error(COMM_ERR_ARGUMENT, "give ports from 1 to 65535, the lower first, such as 50000-50100, or any");
    }
    return {static_cast<uint16_t>(*first), static_cast<uint16_t>(*last)};
}

AddressRange parse_address_range(std::string_view text) {
    const size_t slash = text.find('/');
    const std::string address(without_spaces(text.substr(0, slash)));
    const bool ipv4 = address.find(':') == std::string::npos;
    const int width = ipv4 ? 32 : 128;
    const auto bits = slash == std::string_view::npos ? width : integer(text.substr(slash + 1), 0, width);
    AddressRange range;
    const bool dotted = address.find('.') != std::string::npos;
    if (!bits || (ipv4 && !dotted) ||
        inet_pton(AF_INET6, (ipv4 ? "::ffff:" + address : address).c_str(), range.base.data()) != 1) {
        throw Error(COMM_ERR_ARGUMENT, "give one range of addresses, such as 10.1.0.0/16 or fd00:1::/32");
    }
    range.prefix_bits = (ipv4 ? 96 : 0) + static_cast<size_t>(*bits);
    return range;
}

NameList parse_name_list(std::string_view text, bool with_ports) {
    const auto refusal = [&] {
        return Error(COMM_ERR_ARGUMENT,
                     "give names between commas, such as {}, after ^ to exclude them or = for whole names",
                     with_ports ? "mlx5_0:1,mlx5_1" : "eth,ib0");
    };
    NameList list;
    list.text = text;
    list.inverted = strip(text, "^");
    list.exact = strip(text, "=");
    for (std::string_view entry : split_list(text)) {
        // People repeat the list's marks before each name.
        if (list.inverted) strip(entry, "^");
        if (list.exact) strip(entry, "=");
        // An interface's own name may hold a colon, as the alias eth0:1 does.
        const size_t colon = with_ports ? entry.find(':') : std::string_view::npos;
        const std::string_view name = without_spaces(entry.substr(0, colon));
        if (name.empty() || name.find_first_of("^=;* \t") != std::string_view::npos) throw refusal();
        std::array<std::optional<int>, 3> fields;  // the port, the rail and the plane, each unset if empty or -1
        for (size_t start = colon, i = 0; start != std::string_view::npos; ++i) {
            const size_t end = entry.find(':', ++start);
            const std::string_view field = without_spaces(entry.substr(start, end - start));
            start = end;
            if (i == fields.size()) throw refusal();
            if (field.empty() || field == "-1") continue;
            fields[i] = i == 0 ? integer(field, 1, 255) : integer(field, 0, INT_MAX);
            if (!fields[i]) throw refusal();
        }
        list.entries.push_back({std::string(name), fields.front()});
    }
    if (list.entries.empty()) throw refusal();
    return list;
}

}  // namespace comm
