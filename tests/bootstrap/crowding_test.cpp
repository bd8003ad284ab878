// What init concludes from the ranks' affinity masks and cgroups.
#include "lib/job/crowding.hpp"

#include <sched.h>
#include <sys/mount.h>

#include <bit>
#include <internal/cgroup.hpp>
#include <random>

#include "lib/job/peer_table.hpp"
#include "tests/bootstrap/support.hpp"

namespace crowding_test {
namespace {

using namespace comm;
namespace fs = std::filesystem;
using CoreList = std::vector<uint16_t>;
using Counts = std::vector<int>;
using Quotas = std::vector<cgroup::CpuQuota>;

CoreList cores(int first, int count, int stride = 1) {
    CoreList list;
    for (int i = 0; i < count; ++i) list.push_back(static_cast<uint16_t>(first + i * stride));
    return list;
}

Counts by_masks(const std::vector<CoreList>& masks) {
    std::vector<CpuLimits> ranks;
    ranks.reserve(masks.size());
    for (const CoreList& mask : masks) ranks.push_back(CpuLimits::of(1, mask, {}));
    return crowding_of(ranks);
}

Counts by_quotas(const std::vector<Quotas>& chains) {
    std::vector<CpuLimits> ranks;
    ranks.reserve(chains.size());
    for (const Quotas& chain : chains) ranks.push_back(CpuLimits::of(1, cores(0, 64), chain));
    return crowding_of(ranks);
}

// Takes away the densest set of cores, with the ranks that are confined to it, until no rank is left.
Counts by_trying_every_set(std::vector<unsigned> masks, unsigned all_cores) {
    Counts crowding(masks.size());
    while (std::ranges::count(crowding, 0) > 0) {
        const auto confined = [&](unsigned set) {
            return std::ranges::count_if(masks, [&](unsigned mask) { return mask != 0 && (mask & ~set) == 0; });
        };
        unsigned densest = all_cores;
        for (unsigned set = 1; set < all_cores; ++set) {
            if (confined(set) * std::popcount(densest) > confined(densest) * std::popcount(set)) densest = set;
        }
        const auto turns = static_cast<int>((confined(densest) - 1) / std::popcount(densest) + 1);
        for (size_t rank = 0; rank < masks.size(); ++rank) {
            if (masks[rank] != 0 && (masks[rank] & ~densest) == 0) crowding[rank] = turns;
            masks[rank] &= ~densest;
        }
    }
    return crowding;
}

// A folder that stands for /proc/self and for the mounts that it lists. In `mounts`, @ is the folder.
class MadeUpHost {
public:
    static constexpr pid_t process = 4411;

    MadeUpHost() { REQUIRE(mkdtemp(root_.data()) != nullptr); }
    MadeUpHost(const MadeUpHost&) = delete;
    ~MadeUpHost() { fs::remove_all(root_); }

    void write(const std::string& file, const std::string& text) const {
        const fs::path path = fs::path(root_) / file;
        fs::create_directories(path.parent_path());
        std::ofstream(path) << text << '\n';
    }

    void set_v1_quota(const std::string& folder, int microseconds) const {
        write(folder + "/cpu.cfs_quota_us", std::to_string(microseconds));
        write(folder + "/cpu.cfs_period_us", "100000");
    }

    [[nodiscard]] Quotas quotas(const std::string& membership, std::string mounts) const {
        for (size_t at = 0; (at = mounts.find('@', at)) != std::string::npos; at += root_.size()) {
            mounts.replace(at, 1, root_);
        }
        write("cgroup", membership);
        write("mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts);
        return cgroup::cpu_quotas(root_, process);
    }

private:
    std::string root_ = fs::temp_directory_path() / "libcomm-cgroups-XXXXXX";
};

std::vector<double> sizes(const Quotas& quotas) {
    std::vector<double> all(quotas.size());
    std::ranges::transform(quotas, all.begin(), &cgroup::CpuQuota::cores);
    return all;
}

// A real cgroup with two below it, where this process is at the top of a hierarchy that has the CPU controller.
class RealCgroups {
public:
    static bool unavailable() { return top().empty(); }

    RealCgroups() {
        fs::create_directory(folder_);
        if (!version_1()) std::ofstream(folder_ / "cgroup.subtree_control") << "+cpu";
        for (const char* pod : {"0", "1"}) fs::create_directory(folder_ / pod);
    }
    RealCgroups(const RealCgroups&) = delete;
    ~RealCgroups() {
        for (const char* name : {"0", "1", ""}) rmdir((folder_ / name).c_str());
    }

    void limit_to_one_core(const char* name) const {
        std::ofstream file(folder_ / name / (version_1() ? "cpu.cfs_quota_us" : "cpu.max"));
        REQUIRE((file << 100000).flush().good());
    }

    void enter(int pod) const {
        std::ofstream file(folder_ / std::to_string(pod) / "cgroup.procs");
        REQUIRE((file << getpid()).flush().good());
    }

    // As a container does, which then sees nothing above its own cgroup.
    void mount_own() const {
        REQUIRE(unshare(CLONE_NEWNS) == 0);
        REQUIRE(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
        const fs::path point = fs::canonical(folder_.parent_path());
        const bool v1 = version_1();
        REQUIRE(umount2(point.c_str(), MNT_DETACH) == 0);
        REQUIRE(mount("none", point.c_str(), v1 ? "cgroup" : "cgroup2", 0, v1 ? point.filename().c_str() : "") == 0);
    }

private:
    static bool version_1() { return fs::exists("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"); }

    static fs::path top() {
        const fs::path folder = version_1() ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup";
        std::string controllers;
        std::getline(std::ifstream(folder / "cgroup.subtree_control"), controllers);
        const bool usable = (version_1() || (controllers + " ").find("cpu ") != std::string::npos) &&
                            access(folder.c_str(), W_OK) == 0 && cgroup::detail::holds(folder, getpid()) &&
                            cgroup::cpu_quotas().empty() && CpuLimits::own(0).affinity.ranges[0].count > 1;
        return usable ? folder : "";
    }

    fs::path folder_ = top() / fmt::format("libcomm-test-{}", getpid());
};

enum class View : uint8_t { hosts, own_namespace, own_mount };

void check_two_ranks(const RealCgroups& cgroups, int second_pod, View second_view, int crowding) {
    harness::run_processes({.size = 2}, [&](harness::Process& self) {
        cgroups.enter(self.rank * second_pod);
        if (self.rank == 1 && second_view != View::hosts) REQUIRE(unshare(CLONE_NEWCGROUP | CLONE_NEWNET) == 0);
        if (self.rank == 1 && second_view == View::own_mount) cgroups.mount_own();
        const comm_bootstrap_t bootstrap = self.bootstrap();
        const auto allgather = [&](Bytes mine, MutableBytes all, Duration /*timeout*/) {
            bootstrap.allgather(bootstrap.context, mine.data(), all.data(), mine.size(), -1);
        };
        const PeerTable table = exchange_peer_info(self.rank, 2, allgather, forever, PeerInfo::of_process({}));
        CHECK(table.crowding == crowding);
        CHECK(table.crowded_here == (crowding > 1));
    });
}

}  // namespace

TEST_CASE("ranks are crowded where masks that overlap leave too few cores") {
    CHECK(by_masks({{0}, {1}, {2}}) == Counts{1, 1, 1});
    CHECK(by_masks({{0, 1}, {0}}) == Counts{1, 1});
    CHECK(by_masks({{0, 1}, {0}, {1}}) == Counts{2, 2, 2});
    CHECK(by_masks({{0}, {0}, {0}, {0, 1}}) == Counts{3, 3, 3, 1});
    CHECK(by_masks({{0}, {256}, {1024}, {8191}}) == Counts{1, 1, 1, 1});
    CHECK(by_masks(std::vector(1001, cores(0, 2))) == Counts(1001, 501));

    // Two sockets whose cores are numbered in turn.
    std::vector masks(48, cores(0, 48, 2));
    masks.insert(masks.end(), 48, cores(1, 48, 2));
    CHECK(by_masks(masks) == Counts(96, 1));
    masks.push_back({94});
    CHECK(std::ranges::count(by_masks(masks), 2) == 49);
}

TEST_CASE("any masks are judged as by trying every set of cores") {
    constexpr unsigned all_cores = 0x7f;
    std::mt19937 random(1);  // NOLINT(*-random-generator-seed): a test must repeat
    for (int round = 0; round < 500; ++round) {
        std::vector<unsigned> bits(1 + random() % 16);
        std::vector<CoreList> masks;
        for (unsigned& mask : bits) {
            while (mask == 0) {
                mask = all_cores;
                for (int halving = 0; halving < 3; ++halving) mask &= static_cast<unsigned>(random());
            }
            masks.emplace_back();
            for (uint16_t core = 0; mask >> core != 0; ++core) {
                if ((mask >> core & 1) != 0) masks.back().push_back(core);
            }
        }
        REQUIRE(by_masks(masks) == by_trying_every_set(bits, all_cores));
    }
}

TEST_CASE("a mask in many pieces keeps its number of cores") {
    CoreList squares;
    for (int i = 0; i < 30; ++i) squares.push_back(static_cast<uint16_t>(i * i));
    CHECK(by_masks(std::vector(30, squares)) == Counts(30, 1));
    CHECK(by_masks(std::vector(31, squares)) == Counts(31, 2));
}

TEST_CASE("ranks share a quota only if they share the cgroup that sets it") {
    std::vector<Quotas> pods;
    for (uint64_t pod = 0; pod < 8; ++pod) pods.push_back({{pod, 4}});
    CHECK(by_quotas(pods) == Counts(8, 1));
    CHECK(by_quotas(std::vector(8, pods[0])) == Counts(8, 2));
    for (Quotas& chain : pods) chain.insert(chain.begin(), {100, 2.5});
    CHECK(by_quotas(pods) == Counts(8, 3));
    CHECK(by_quotas({{{1, 1}, {9, 8}}, {{1, 1}, {9, 8}}, {{9, 8}}, {}}) == Counts{2, 2, 1, 1});

    const Quotas one_core{{1, 1}};
    const std::array apart{CpuLimits::of(1, cores(0, 1), one_core), CpuLimits::of(2, cores(0, 1), one_core)};
    CHECK(crowding_of(apart) == Counts{1, 1});
}

TEST_CASE("quotas of version 1 are read along the process's path, wherever the controller is mounted") {
    const MadeUpHost host;
    host.set_v1_quota("my cgroups", -1);
    host.set_v1_quota("my cgroups/slurm", 800'000);
    host.set_v1_quota("my cgroups/slurm/job:7", 250'000);
    host.set_v1_quota("my cgroups/slurm/job:7/task", -1);
    host.set_v1_quota("my cgroups/slurm/job:8", 100'000);
    host.set_v1_quota("sets", 100'000);
    const std::string own = "4:cpuset:/\n3:cpuacct,cpu:/slurm/job:7/task\n0::/elsewhere";
    const std::string others = "2 1 0:2 / @/sets rw - cgroup cgroup rw,cpuset\n3 1 0:3 / @/v2 rw - cgroup2 none rw\n";
    const std::string whole = "4 1 0:4 / @/my\\040cgroups rw shared:9 - cgroup cgroup rw,cpuacct,cpu\n";
    const std::string part = "5 1 0:4 /slurm/job:7 @/my\\040cgroups/slurm/job:7 ro - cgroup cgroup rw,cpuacct,cpu\n";
    const std::string foreign = "6 1 0:4 /slurm/job:8 @/my\\040cgroups/slurm/job:8 ro - cgroup cgroup rw,cpuacct,cpu\n";
    CHECK(sizes(host.quotas(own, others + whole)) == std::vector{2.5, 8.0});
    CHECK(sizes(host.quotas(own, part + foreign)) == std::vector{2.5});
    CHECK(sizes(host.quotas(own, part + whole)) == std::vector{2.5, 8.0});
    CHECK(host.quotas(own, others).empty());
    CHECK(host.quotas("", whole).empty());
}

TEST_CASE("a cgroup is the same one from inside a cgroup namespace") {
    const MadeUpHost host;
    host.write("v2/pods/cpu.max", "600000 100000");
    for (const std::string pod : {"a", "b", "c"}) {
        host.write("v2/pods/" + pod + "/cpu.max", pod == "b" ? "100000 50000" : "100000 100000");
        host.write("v2/pods/" + pod + "/main/cpu.max", "max 100000");
        host.write("v2/pods/" + pod + "/main/cgroup.procs", pod == "b" ? "17\n4411" : "44110");
    }
    const Quotas outside = host.quotas("0::/pods/b/main", "2 1 0:2 / @/v2 rw - cgroup2 cgroup2 rw");
    const Quotas own_mount = host.quotas("0::/main", "2 1 0:2 / @/v2/pods/b rw - cgroup2 cgroup2 rw");
    const Quotas hosts_mount = host.quotas("0::/main", "2 1 0:2 /../.. @/v2 rw - cgroup2 cgroup2 rw");
    REQUIRE(sizes(outside) == std::vector{2.0, 6.0});
    REQUIRE(sizes(own_mount) == std::vector{2.0});
    REQUIRE(sizes(hosts_mount) == std::vector{2.0, 6.0});
    CHECK(by_quotas({outside, own_mount, hosts_mount}) == Counts{2, 2, 2});
    // Moved out of its namespace, a process is in none of the cgroups that the mount shows.
    CHECK(host.quotas("0::/../a/main", "2 1 0:2 / @/v2/pods/b rw - cgroup2 cgroup2 rw").empty());
}

TEST_CASE("real cgroups are told apart across namespaces" *
          doctest::description("this needs two cores, and the right to make cgroups") *
          doctest::skip(RealCgroups::unavailable())) {
    const RealCgroups cgroups;
    cgroups.limit_to_one_core("0");
    cgroups.limit_to_one_core("1");
    for (const View view : {View::hosts, View::own_namespace, View::own_mount}) {
        check_two_ranks(cgroups, 1, view, 1);
        check_two_ranks(cgroups, 0, view, 2);
    }
    cgroups.limit_to_one_core("");
    check_two_ranks(cgroups, 1, View::hosts, 2);
    check_two_ranks(cgroups, 1, View::own_namespace, 2);
}

}  // namespace crowding_test
