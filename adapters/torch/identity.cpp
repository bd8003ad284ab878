#include "adapters/torch/identity.hpp"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <span>

namespace comm_torch {
namespace {

constexpr size_t most_ranks_listed = 8;

// "1, 2", or "3, 11, ..., 251" for a long list with even steps, as a device mesh makes them.
std::string listed(std::span<const int> ranks) {
    if (ranks.size() <= most_ranks_listed) return c10::Join(", ", ranks);
    const auto uneven = [step = ranks[1] - ranks[0]](int one, int next) { return next - one != step; };
    if (std::ranges::adjacent_find(ranks, uneven) == ranks.end())
        return c10::str(ranks[0], ", ", ranks[1], ", ..., ", ranks.back());
    return c10::str(listed(ranks.first(most_ranks_listed)), " and ", ranks.size() - most_ranks_listed, " more");
}

// Whether the clause goes on to name a group, as each wait of a deadlock does. A text is cut at this group's own name.
bool is_about_another_group(std::string_view text) {
    constexpr std::string_view before_name = R"( on communicator ")";
    const std::string_view clause = text.substr(0, text.find("; "));
    return clause.find(before_name) != std::string_view::npos && !clause.ends_with(before_name);
}

}  // namespace

Identity::Identity(std::string_view group_name, std::string_view description, std::vector<int> global_ranks,
                   bool global)
    : title_(c10::str("process group ", group_name)), global_(global) {
    if (!description.empty() && description != "undefined") title_ += c10::str(" (", description, ")");
    set_ranks(std::move(global_ranks));
}

void Identity::set_ranks(std::vector<int> global_ranks) {
    global_ranks_ = std::move(global_ranks);
    renumbered_ = !std::ranges::equal(global_ranks_, std::views::iota(0, size()));
    name_ = renumbered_ ? c10::str(title_, " of global ranks ", listed(global_ranks_)) : title_;
}

Identity Identity::successor(const std::vector<int>& ranks) const {
    std::vector<int> kept;
    kept.reserve(ranks.size());
    for (const int rank : ranks)
        kept.push_back(global_ ? static_cast<int>(kept.size()) : global_ranks_.at(static_cast<size_t>(rank)));
    Identity next = *this;
    next.set_ranks(std::move(kept));
    return next;
}

std::string Identity::translate(std::string_view message) const {
    if (message.find(name_) == std::string_view::npos) return c10::str(name_, ": ", with_global_ranks(message));
    // The name is left as it is, whatever its description says.
    std::string translated;
    for (size_t found = 0; (found = message.find(name_)) != std::string_view::npos;) {
        translated += with_global_ranks(message.substr(0, found)) + name_;
        message.remove_prefix(found + name_.size());
    }
    return translated + with_global_ranks(message);
}

std::string Identity::with_global_ranks(std::string_view text) const {
    constexpr std::string_view word = "rank ";
    std::string translated;
    for (size_t found = 0; renumbered_ && (found = text.find(word)) != std::string_view::npos;) {
        translated += text.substr(0, found + word.size());
        text.remove_prefix(found + word.size());
        size_t rank = 0;
        const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), rank);
        if (failure != std::errc() || rank >= global_ranks_.size() || is_about_another_group(text)) continue;
        translated += c10::str(global_ranks_[rank], " [", rank, " in the group]");
        text.remove_prefix(static_cast<size_t>(end - text.data()));
    }
    return translated.append(text);
}

}  // namespace comm_torch
