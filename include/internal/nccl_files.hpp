// NCCL's configuration files, for libnccl.so.2 and the tools alike.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <locale>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace comm::nccl {

struct Value {
    std::string text;
    std::string file = {};  // none for the environment
};

// NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment
inline const char* from_environment(const char* name) { return std::getenv(name); }

inline std::string_view without_spaces(std::string_view text) {
    // The last is the no-break space of a line that was copied from a web page.
    constexpr std::array<std::string_view, 5> spaces{" ", "\t", "\r", "\n", "\xc2\xa0"};
    for (size_t before = 0; before != text.size();) {
        before = text.size();
        for (const std::string_view space : spaces) {
            if (text.starts_with(space)) text.remove_prefix(space.size());
            if (text.ends_with(space)) text.remove_suffix(space.size());
        }
    }
    return text;
}

// Without spaces around it, or a pair of quotes.
inline std::string_view unquoted(std::string_view text) {
    text = without_spaces(text);
    const bool quoted =
        text.size() >= 2 && (text[0] == '"' || text[0] == '\'') && text.find(text[0], 1) == text.size() - 1;
    return quoted ? without_spaces(text.substr(1, text.size() - 2)) : text;
}

// The user's file, then the system's. As in NCCL, the first line that names a variable wins.
class ConfigurationFiles {
public:
    ConfigurationFiles() {
        const char* const named = from_environment("NCCL_CONF_FILE");
        if (named != nullptr && *named != '\0') {
            read(std::string(unquoted(named)), true);
        } else if (const char* const home = from_environment("HOME")) {
            read(std::string(home) + "/.nccl.conf", false);
        }
        read("/etc/nccl.conf", false);
    }

    [[nodiscard]] const std::map<std::string, Value>& values() const { return values_; }
    // What could not be read. NCCL passes over that, so it must not stop a job.
    [[nodiscard]] const std::vector<std::string>& complaints() const { return complaints_; }

private:
    void read(const std::string& path, bool must_exist) {
        constexpr size_t longest = 1 << 20;
        constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
        std::ifstream file(path);
        if (!file && !must_exist && (errno == ENOENT || errno == ENOTDIR)) return;
        std::string content(file ? longest + 1 : 0, '\0');
        content.resize(static_cast<size_t>(file.read(content.data(), std::ssize(content)).gcount()));
        if (!file.is_open() || file.bad()) return ignore(path, std::generic_category().message(errno));
        if (content.size() > longest) return ignore(path, "it is longer than 1 MiB");
        if (content.find('\0') != std::string::npos) return ignore(path, "it is UTF-16 or binary (save it as UTF-8)");

        std::string_view rest = content;
        for (int number = 1; !rest.empty(); ++number) {
            if (rest.starts_with(byte_order_mark)) rest.remove_prefix(byte_order_mark.size());
            const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
            rest.remove_prefix(line.size());
            rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
            if (const char* const fault = take(line, path))
                ignore(path + ", line " + std::to_string(number) + ",", fault);
        }
    }

    // Says what is wrong with the line, if anything.
    const char* take(std::string_view line, const std::string& path) {
        line = without_spaces(without_comment(line));
        if (line.empty()) return nullptr;
        if (line.starts_with("export ") || line.starts_with("export\t")) line.remove_prefix(sizeof "export");
        const size_t equals = line.find('=');
        const std::string_view name = without_spaces(line.substr(0, equals));
        const auto is_word = [](char letter) { return std::isalnum(letter, std::locale::classic()) || letter == '_'; };
        if (equals == std::string_view::npos || name.empty() || !std::ranges::all_of(name, is_word)) {
            return "write NAME=value";
        }
        if (name.starts_with("COMM_")) return "libcomm's own settings count only in the environment";
        if (name.starts_with("nccl_")) return "write the name in capitals";
        values_.try_emplace(std::string(name), Value{std::string(unquoted(line.substr(equals + 1))), path});
        return nullptr;
    }

    // It needs no space before it, since NCCL reads "22#long" as 22.
    static std::string_view without_comment(std::string_view line) {
        char quote = 0;
        for (size_t i = 0; i < line.size(); ++i) {
            if (quote != 0) {
                if (line[i] == quote) quote = 0;
            } else if (line[i] == '"' || line[i] == '\'') {
                quote = line[i];
            } else if (line[i] == '#') {
                return line.substr(0, i);
            }
        }
        return line;
    }

    void ignore(const std::string& what, const std::string& why) {
        constexpr size_t most = 10;
        if (complaints_.size() < most) complaints_.push_back(what + " is ignored: " + why);
    }

    std::map<std::string, Value> values_;
    std::vector<std::string> complaints_;
};

}  // namespace comm::nccl
