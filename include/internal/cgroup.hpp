// The CPU quotas that bind a process, for the library and comm-doctor alike. This folder is not installed.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>
#include <string>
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

inline bool lists_cpu(const std::string& list) { return ("," + list + ",").find(",cpu,") != std::string::npos; }

// Each line reads "number:controllers:path". A controller of version 1 is missing from the hierarchy of version 2.
inline std::optional<Membership> read_membership(const Path& file) {
    std::optional<Membership> unified;
    std::ifstream lines(file);
    for (std::string number, controllers, path;
         std::getline(lines, number, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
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
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
        if (line.find(version_1 ? " - cgroup " : " - cgroup2 ") == std::string::npos) continue;
        if (version_1 && !lists_cpu(line.substr(line.rfind(' ') + 1))) continue;
        std::string skipped;
        std::string root;
        std::string point;
        std::istringstream(line) >> skipped >> skipped >> skipped >> root >> point;
        mounts.push_back({unescaped(root), unescaped(point)});
    }
    return mounts;
}

inline std::vector<Path> subfolders(const std::vector<Path>& parents) {
    std::vector<Path> found;
    for (const Path& parent : parents) {
        std::error_code error;
        for (std::filesystem::directory_iterator entry(parent, error), end; entry != end; entry.increment(error)) {
            if (entry->is_directory(error)) found.push_back(entry->path());
        }
    }
    return found;
}

inline bool holds(const Path& folder, pid_t process) {
    std::ifstream members(folder / "cgroup.procs");
    return std::find(std::istream_iterator<pid_t>(members), {}, process) != std::istream_iterator<pid_t>();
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
    long quota = 0;  // which "max" leaves
    long period = 0;
    if (version_1) {
        std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
        std::ifstream(folder / "cpu.cfs_period_us") >> period;
    } else {
        std::ifstream(folder / "cpu.max") >> quota >> period;
    }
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
