// The CPU quotas that bind a process, for the library and comm-doctor alike. This folder is not installed.
#pragma once

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <internal/files.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace comm::cgroup {

struct CpuQuota {
    uint64_t cgroup;  // the inode number of its folder, which is the same in every mount and namespace of a kernel
    double cores;
};

namespace detail {

using Path = std::filesystem::path;

struct Membership {
    bool version_1;
    Path path;  // from the root of the process's cgroup namespace
};

struct Mount {
    Path root;  // likewise, so it climbs by ".." if the mount is older than the namespace
    Path point;
};

inline std::vector<std::string> split(std::string_view text, char separator) {
    std::vector<std::string> parts;
    for (size_t at = 0; at < text.size(); at += parts.back().size() + 1)
        parts.emplace_back(text.substr(at, text.find(separator, at) - at));
    return parts;
}

inline std::vector<std::string> lines_of(const Path& file) { return split(contents_of(file), '\n'); }

inline bool lists_cpu(const std::string& list) { return ("," + list + ",").find(",cpu,") != std::string::npos; }

// Each line reads "number:controllers:path". A controller of version 1 is missing from the hierarchy of version 2.
inline std::optional<Membership> read_membership(const Path& file) {
    std::optional<Membership> unified;
    for (const std::string& line : lines_of(file)) {
        const size_t first = line.find(':');
        const size_t second = line.find(':', first + 1);
        if (second == std::string::npos) continue;
        const std::string controllers = line.substr(first + 1, second - first - 1);
        const Path path = line.substr(second + 1);
        if (lists_cpu(controllers)) return Membership{true, path};
        if (controllers.empty()) unified = Membership{false, path};
    }
    return unified;
}

// The kernel writes a space as \040.
inline std::string unescaped(std::string text) {
    for (size_t at = text.find('\\'); at != std::string::npos && at + 3 < text.size(); at = text.find('\\', at + 1)) {
        text.replace(at, 4, 1, static_cast<char>(std::strtol(text.substr(at + 1, 3).c_str(), nullptr, 8)));
    }
    return text;
}

// Each line reads "id parent device root point options... - type source options".
inline std::vector<Mount> read_mounts(const Path& file, bool version_1) {
    std::vector<Mount> mounts;
    for (const std::string& line : lines_of(file)) {
        if (line.find(version_1 ? " - cgroup " : " - cgroup2 ") == std::string::npos) continue;
        if (version_1 && !lists_cpu(line.substr(line.rfind(' ') + 1))) continue;
        const std::vector<std::string> fields = split(line, ' ');
        if (fields.size() > 4) mounts.push_back({unescaped(fields[3]), unescaped(fields[4])});
    }
    return mounts;
}

// Not with a directory_iterator, which ends the process if libstdc++ runs out of memory in it.
inline std::vector<Path> subfolders(const std::vector<Path>& parents) {
    std::vector<Path> found;
    for (const Path& parent : parents) {
        const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(parent.c_str()), closedir);
        while (const dirent* const entry = folder ? readdir(folder.get()) : nullptr) {
            const std::string_view name = entry->d_name;
            std::error_code error;
            if (name != "." && name != ".." && is_directory(parent / name, error)) found.push_back(parent / name);
        }
    }
    return found;
}

inline bool holds(const Path& folder, pid_t process) {
    return std::ranges::count(lines_of(folder / "cgroup.procs"), std::to_string(process)) != 0;
}

// The folder of the process's cgroup, if the mount shows it.
inline std::optional<Path> locate(const Mount& mount, const Path& cgroup, pid_t process) {
    const Path root = mount.root.relative_path();
    const Path own = cgroup.relative_path();
    const auto [above, below] = std::ranges::mismatch(root, own);
    if (below != own.end() && *below == "..") return {};
    // A namespace hides the names of the levels above it, so those are searched.
    std::vector<Path> folders{mount.point};
    for (auto level = above; level != root.end(); ++level) {
        if (*level != "..") return {};
        folders = subfolders(folders);
    }
    for (Path& folder : folders) {
        for (auto level = below; level != own.end(); ++level) folder /= *level;
        std::error_code error;
        if (above == root.end() ? is_directory(folder, error) : holds(folder, process)) return folder;
    }
    return {};
}

inline std::optional<CpuQuota> quota_of(const Path& folder, bool version_1) {
    const std::string numbers =
        version_1 ? contents_of(folder / "cpu.cfs_quota_us") + ' ' + contents_of(folder / "cpu.cfs_period_us")
                  : contents_of(folder / "cpu.max");
    char* rest = nullptr;
    const long quota = std::strtol(numbers.c_str(), &rest, 10);  // 0 for "max"
    const long period = std::strtol(rest, nullptr, 10);
    struct stat status{};
    if (quota <= 0 || period <= 0 || stat(folder.c_str(), &status) != 0) return {};
    return CpuQuota{status.st_ino, static_cast<double>(quota) / static_cast<double>(period)};
}

}  // namespace detail

// Those of the process's cgroup and of all above it that some mount shows, the tightest first. `proc` has the files
// `cgroup` and `mountinfo`.
inline std::vector<CpuQuota> cpu_quotas(const std::filesystem::path& proc = "/proc/self", pid_t process = getpid()) {
    using namespace detail;
    std::vector<CpuQuota> quotas;
    const std::optional<Membership> membership = read_membership(proc / "cgroup");
    if (!membership) return quotas;
    for (const Mount& mount : read_mounts(proc / "mountinfo", membership->version_1)) {
        const std::optional<Path> own = locate(mount, membership->path, process);
        if (!own) continue;
        for (Path folder = *own;; folder = folder.parent_path()) {
            const std::optional<CpuQuota> quota = quota_of(folder, membership->version_1);
            if (quota && std::ranges::count(quotas, quota->cgroup, &CpuQuota::cgroup) == 0) quotas.push_back(*quota);
            if (folder == mount.point || !folder.has_relative_path()) break;
        }
    }
    std::ranges::sort(quotas, {}, &CpuQuota::cores);
    return quotas;
}

}  // namespace comm::cgroup
