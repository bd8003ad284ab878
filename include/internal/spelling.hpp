// Which name a misspelt variable was meant to have, for the library and comm-doctor alike.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace comm::spelling {

// Read by the adapters, and so no members of comm_config_t.
inline constexpr auto adapter_settings = std::to_array<std::string_view>({"COMM_TORCH_DEFAULT"});

// Every variable that is spelt right.
inline std::vector<std::string_view> with_adapter_settings(std::span<const std::string_view> settings) {
    std::vector<std::string_view> names(settings.begin(), settings.end());
    names.insert(names.end(), adapter_settings.begin(), adapter_settings.end());
    return names;
}

struct Suggestion {
    std::string_view name;
    bool close;  // enough to be a slip, and not another program's variable
};

inline std::string upper_case(std::string_view text) {
    std::string upper(text);
    for (char& letter : upper) {
        if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
    }
    return upper;
}

namespace detail {

// Levenshtein's.
inline size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : a) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j < row.size(); ++j) {
            const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
            diagonal = std::exchange(row[j], best);
        }
    }
    return row.back();
}

// "_IB_HCA_" of "COMM_IB_HCA".
inline std::string words_of(std::string_view name) {
    return upper_case(name.substr(std::min(name.find('_'), name.size()))) + "_";
}

}  // namespace detail

// Case and prefix do not count. Whole words that were added or left out, as in COMM_TIMEOUT_MS and COMM_IFNAME, count
// as less than two letters.
inline Suggestion nearest(std::string_view name, std::span<const std::string_view> known) {
    const std::string upper = upper_case(name);
    const std::string typed = detail::words_of(name);
    const auto distance = [&](std::string_view candidate) {
        const std::string words = detail::words_of(candidate);
        const size_t letters = std::min(detail::edit_distance(typed, words), detail::edit_distance(upper, candidate));
        const bool nested = typed.find(words) != std::string::npos || words.find(typed) != std::string::npos;
        return std::pair(nested ? std::min<size_t>(2 * letters, 3) : 2 * letters, letters);
    };
    const std::string_view best = std::ranges::min(known, {}, distance);
    return {best, distance(best).first <= 4};
}

// Whether the variable has the prefix of libcomm's, or is a slip for one of `settings` in its prefix.
inline bool meant_for_libcomm(std::string_view name, std::span<const std::string_view> settings) {
    if (name.starts_with("COMM_")) return true;
    const std::string upper = upper_case(name);
    if (upper.starts_with("COMM_") || upper.starts_with("LIBCOMM_")) return nearest(name, settings).close;
    const auto one_letter_off = [&](std::string_view setting) { return detail::edit_distance(upper, setting) == 1; };
    return upper.starts_with("CO") && std::ranges::any_of(settings, one_letter_off);
}

}  // namespace comm::spelling
