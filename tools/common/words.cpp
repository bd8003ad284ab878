#include "tools/common/words.hpp"

#include <comm/comm.h>
#include <fmt/core.h>

#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "tools/common/job.hpp"

namespace comm::tools {
namespace {

std::string_view trimmed(std::string_view text) {
    while (text.starts_with(' ')) text.remove_prefix(1);
    while (text.ends_with(' ')) text.remove_suffix(1);
    return text;
}

std::optional<double> bytes_in(std::string_view unit) {
    if (unit.empty() || unit == "b") return 1;
    const size_t power = std::string_view("kmgt").find(unit.front());
    const std::string_view rest = unit.substr(1);
    if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) return {};
    return std::pow(1024, power + 1);
}

}  // namespace

std::string lowered(std::string_view text) {
    std::string result(text);
    for (char& letter : result) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return result;
}

// A terminal would obey the control characters, of which U+0080 to U+009F take two bytes.
std::string printable(std::string text) {
    for (size_t i = 0; i < text.size(); ++i) {
        const auto byte = static_cast<unsigned char>(text[i]);
        if (byte < ' ' || byte == 0x7f) text[i] = '?';
        if (byte == 0xc2 && static_cast<unsigned char>(text[i + 1]) < 0xa0) text.replace(i, 2, "?");
    }
    return text;
}

std::string folded(std::string_view name) {
    std::string result = lowered(name);
    std::erase_if(result, [](char letter) { return letter == ' ' || letter == '-' || letter == '_'; });
    return result;
}

std::vector<std::string_view> split_at_commas(std::string_view list) {
    std::vector<std::string_view> items;
    for (size_t comma = 0; (comma = list.find(',')) != std::string_view::npos; list.remove_prefix(comma + 1)) {
        items.push_back(list.substr(0, comma));
    }
    items.push_back(list);
    return items;
}

size_t parse_size(std::string_view option, std::string_view text) {
    const std::string_view bare = trimmed(text);
    const char* const end = bare.data() + bare.size();
    double number = 0;
    const auto [rest, error] = std::from_chars(bare.begin(), end, number);
    const std::optional<double> unit = bytes_in(lowered(trimmed({rest, end})));
    if (error != std::errc{} || !unit || !(number >= 0) || (*unit == 1 && number != std::floor(number))) {
        throw UsageError(fmt::format("{}: '{}' is not a size; write it as 8, 4K, 1.5M or 1GiB", option, text));
    }
    if (number * *unit > static_cast<double>(COMM_MAX_BYTES)) {
        throw UsageError(fmt::format("{}: '{}' is over the limit of {}T", option, text, COMM_MAX_BYTES >> 40));
    }
    return static_cast<size_t>(number * *unit);
}

int parse_integer(std::string_view option, std::string_view text, int least, int most) {
    const std::string_view bare = trimmed(text);
    int number = 0;
    const auto [rest, error] = std::from_chars(bare.begin(), bare.end(), number);
    if (error != std::errc{} || rest != bare.end() || number < least || number > most) {
        throw UsageError(fmt::format("{}: '{}' is not a whole number from {} to {}", option, text, least, most));
    }
    return number;
}

double parse_number(std::string_view option, std::string_view text) {
    const std::string_view bare = trimmed(text);
    double number = 0;
    const auto [rest, error] = std::from_chars(bare.begin(), bare.end(), number);
    if (error != std::errc{} || rest != bare.end() || !std::isfinite(number)) {
        throw UsageError(fmt::format("{}: '{}' is not a number", option, text));
    }
    return number;
}

}  // namespace comm::tools
