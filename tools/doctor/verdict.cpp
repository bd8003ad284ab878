#include <algorithm>
#include <map>
#include <set>

#include "tools/doctor/links.hpp"

namespace comm::doctor {
namespace {

// Sockets, switches and placement spread healthy links by less than this.
constexpr double slow_factor = 4;
// A pair that shares a core, or has gone to sleep, takes about this much longer.
constexpr double harmless_delay = 100e-6;

double least_bandwidth(const Link& link) { return std::ranges::min(link.bandwidth); }

class Judge {
public:
    Judge(const std::vector<Link>& links, const std::vector<std::string>& hosts) : hosts_(hosts) {
        for (const Link& link : links) {
            Best& best = best_.try_emplace(kind_of(link), Best{link.latency, 0}).first->second;
            best.latency = std::min(best.latency, link.latency);
            best.bandwidth = std::max({best.bandwidth, link.bandwidth[0], link.bandwidth[1]});
            if (link.transport == "rdma") on_rdma_ = true;
        }
    }

    // Empty for a sound link.
    [[nodiscard]] std::string fault_of(const Link& link) const {
        const Best& best = best_.at(kind_of(link));
        if (link.transport == "tcp" && on_rdma_) return "uses tcp, where other pairs have rdma";
        if (least_bandwidth(link) * slow_factor < best.bandwidth) {
            return fmt::format("carries {:.3g} GB/s, where the best {} link carries {:.3g}",
                               least_bandwidth(link) / 1e9, link.transport, best.bandwidth / 1e9);
        }
        if (link.latency > best.latency * slow_factor + harmless_delay) {
            return fmt::format("takes {:.1f} us, where the best {} link takes {:.1f}", link.latency * 1e6,
                               link.transport, best.latency * 1e6);
        }
        return {};
    }

    [[nodiscard]] const std::string& host_of(int rank) const { return hosts_[static_cast<size_t>(rank)]; }
    [[nodiscard]] std::string name(int rank) const { return fmt::format("rank {} ({})", rank, host_of(rank)); }

private:
    struct Best {
        double latency;
        double bandwidth;
    };
    using Kind = std::pair<std::string, bool>;

    [[nodiscard]] Kind kind_of(const Link& link) const {
        return {link.transport, host_of(link.low) == host_of(link.high)};
    }

    const std::vector<std::string>& hosts_;
    std::map<Kind, Best> best_;
    bool on_rdma_ = false;
};

// The one rank, or else the one host, at an end of every slow link. Empty if there is none.
std::string common_end(const Judge& judge, const std::vector<Link>& slow) {
    const auto only_common = [&](auto label) {
        std::set<std::string> common{label(slow.front().low), label(slow.front().high)};
        for (const Link& link : slow) {
            std::erase_if(common, [&](const auto& end) { return end != label(link.low) && end != label(link.high); });
        }
        return common.size() == 1 ? *common.begin() : std::string();
    };
    const std::string rank = only_common([&](int end) { return judge.name(end); });
    const bool crosses_hosts = judge.host_of(slow.front().low) != judge.host_of(slow.front().high);
    return rank.empty() && crosses_hosts ? only_common([&](int end) { return judge.host_of(end); }) : rank;
}

std::string_view cure_for(const Link& link) {
    if (link.transport == "shm") return "look for other work on those ranks' cores, or bind each to a core of its own";
    return "check the cable, port speed, MTU and error counters there; COMM_DEBUG=info tells which transport and "
           "address each pair took, and why";
}

}  // namespace

void judge_links(Findings& findings, std::vector<Link>& links, const std::vector<std::string>& hosts) {
    const Judge judge(links, hosts);
    findings.topic("Links");
    findings.fact("{:>6} {:>6}  {:<9} {:>11} {:>11} {:>11}", "rank", "peer", "transport", "latency us", "to GB/s",
                  "from GB/s");
    std::vector<Link> slow;
    for (Link& link : links) {
        link.slow = !judge.fault_of(link).empty();
        findings.fact("{:>6} {:>6}  {:<9} {:>11.2f} {:>11.4f} {:>11.4f}{}", link.low, link.high, link.transport,
                      link.latency * 1e6, link.bandwidth[0] / 1e9, link.bandwidth[1] / 1e9, link.slow ? "  slow" : "");
        if (link.slow) slow.push_back(link);
    }
    if (slow.empty()) return;
    const Link worst = std::ranges::min(slow, {}, least_bandwidth);
    std::string problem = fmt::format("the link between {} and {} {}", judge.name(worst.low), judge.name(worst.high),
                                      judge.fault_of(worst));
    if (slow.size() > 1) {
        const std::string end = common_end(judge, slow);
        problem += fmt::format("; it is the worst of {} slow links{}", slow.size(),
                               end.empty() ? "" : ", which all end at " + end);
    }
    findings.problem(problem, cure_for(worst));
}

}  // namespace comm::doctor
