#include "lib/base/ignored_settings.hpp"

#include <unistd.h>

#include <atomic>
#include <internal/spelling.hpp>
#include <set>

#include "lib/base/hash.hpp"
#include "lib/base/parse.hpp"

namespace comm {

IgnoredSettings::IgnoredSettings() {
    const std::vector<std::string_view> settings = spelling::with_adapter_settings(setting_names());
    std::set<std::string_view> names;
    for (char** next = environ; next != nullptr && *next != nullptr; ++next) {
        const std::string_view entry = *next;
        const std::string_view name = entry.substr(0, entry.find('='));
        const bool has_value = entry.size() > name.size() + 1;
        if (has_value && std::ranges::count(settings, name) == 0 && spelling::meant_for_libcomm(name, settings)) {
            names.insert(name);
        }
    }
    for (const std::string_view name : names) {
        warning_ += fmt::format("{}{} is no setting and is ignored (the nearest is {})", warning_.empty() ? "" : "; ",
                                printable(name), spelling::nearest(name, settings).name);
    }
}

uint32_t IgnoredSettings::digest() const { return warning_.empty() ? 0 : static_cast<uint32_t>(hash(warning_)) | 1; }

// A framework makes many communicators, each by an init of its own.
void IgnoredSettings::warn_once(int rank, bool left_to_another_rank) const {
    static std::atomic<uint32_t> last_seen = 0;
    if (warning_.empty() || last_seen.exchange(digest()) == digest() || left_to_another_rank) return;
    Log(LogLevel::warn, rank)(LogLevel::warn, "{}", warning_);
}

}  // namespace comm
