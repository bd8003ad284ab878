#include <algorithm>
#include <chrono>
#include <limits>
#include <map>

#include "tools/doctor/links.hpp"

namespace comm::doctor {
namespace {

using Clock = std::chrono::steady_clock;
using tools::check;
using tools::Job;

constexpr int most_ranks_for_all_pairs = 32;
constexpr int passes = 2;  // so that one busy moment does not condemn a link
constexpr size_t first_bytes = size_t{64} << 10;
constexpr size_t most_bytes = size_t{8} << 20;
constexpr double long_enough = 0.02;  // seconds
constexpr uint64_t no_more = UINT64_MAX;

// Times transfers to one peer, which answers each. The best of several is kept, since noise only ever slows them.
class Prober {
public:
    explicit Prober(comm_t comm) : comm_(comm), buffer_(most_bytes) {}

    struct Result {
        double latency;
        double bandwidth;
    };

    Result probe(int peer) {
        transfer(peer, 0);  // makes the link
        const double round_trip = best_time(peer, 0, 20, 200);
        size_t bytes = first_bytes;
        while (bytes < most_bytes && best_time(peer, bytes, 1, 1) < round_trip + long_enough) bytes *= 2;
        const double seconds = best_time(peer, bytes, 3, 20);
        send(peer, &no_more, sizeof no_more);
        return {round_trip / 2, static_cast<double>(bytes) / std::max(seconds - round_trip, seconds / 2)};
    }

    void answer(int peer) {
        for (uint64_t bytes = 0; receive(peer, &bytes, sizeof bytes), bytes != no_more;) {
            if (bytes > 0) receive(peer, buffer_.data(), std::min<size_t>(bytes, buffer_.size()));
            send(peer, &bytes, sizeof bytes);
        }
    }

private:
    void send(int peer, const void* from, size_t bytes) {
        check(comm_send(from, bytes, COMM_UINT8, peer, 0, comm_, nullptr));
    }
    void receive(int peer, void* to, size_t bytes) { check(comm_recv(to, bytes, COMM_UINT8, peer, 0, comm_, nullptr)); }

    double transfer(int peer, uint64_t bytes) {
        const Clock::time_point start = Clock::now();
        send(peer, &bytes, sizeof bytes);
        if (bytes > 0) send(peer, buffer_.data(), bytes);
        receive(peer, &bytes, sizeof bytes);
        return std::chrono::duration<double>(Clock::now() - start).count();
    }

    double best_time(int peer, size_t bytes, int least_tries, int most_tries) {
        double best = std::numeric_limits<double>::infinity();
        double spent = 0;
        for (int tries = 0; tries < least_tries || (tries < most_tries && spent < long_enough); ++tries) {
            const double seconds = transfer(peer, bytes);
            best = std::min(best, seconds);
            spent += seconds;
        }
        return best;
    }

    comm_t comm_;
    std::vector<std::byte> buffer_;
};

// Rounds in which no host is used twice, so that pairs do not compete for its cards or cores.
std::vector<std::vector<Link>> plan_rounds(const Job& job, const std::vector<std::string>& hosts) {
    std::vector<std::vector<Link>> rounds;
    std::map<std::string_view, size_t> free_from;
    const bool all_pairs = job.size() <= most_ranks_for_all_pairs;
    for (int distance = 1; distance < job.size(); distance += all_pairs ? 1 : distance) {
        // Every other run of `distance` ranks comes first, so that neighbouring pairs do not queue behind each other.
        for (const int parity : {0, 1}) {
            for (int low = 0; low + distance < job.size(); ++low) {
                if (low / distance % 2 != parity) continue;
                const int high = low + distance;
                size_t& one = free_from[hosts[static_cast<size_t>(low)]];
                size_t& other = free_from[hosts[static_cast<size_t>(high)]];
                const size_t round = std::max(one, other);
                one = other = round + 1;
                rounds.resize(std::max(rounds.size(), round + 1));
                rounds[round].push_back({.low = low, .high = high, .transport = {}});
            }
        }
    }
    return rounds;
}

// What a rank measured towards its peer of one round.
struct Half {
    Prober::Result result;
    std::array<char, 32> transport;
};

Half take_part(const Job& job, Prober& prober, const Link& link) {
    const bool leads = job.rank() == link.low;
    const int peer = leads ? link.high : link.low;
    if (!leads) prober.answer(peer);
    Half half{prober.probe(peer), {}};
    if (leads) prober.answer(peer);
    std::string_view(comm_get_transport(job.comm(), peer)).copy(half.transport.data(), half.transport.size() - 1);
    return half;
}

void measure_round(const Job& job, Prober& prober, std::vector<Link>& round) {
    Half mine{};
    for (const Link& link : round) {
        if (link.low == job.rank() || link.high == job.rank()) mine = take_part(job, prober, link);
    }
    const std::vector<Half> halves = job.gather(mine);
    for (Link& link : round) {
        const Half& low = halves[static_cast<size_t>(link.low)];
        const Half& high = halves[static_cast<size_t>(link.high)];
        link.transport = low.transport.data();
        link.latency = std::min({link.latency, low.result.latency, high.result.latency});
        link.bandwidth = {std::max(link.bandwidth[0], low.result.bandwidth),
                          std::max(link.bandwidth[1], high.result.bandwidth)};
    }
}

}  // namespace

std::vector<Link> measure_links(const Job& job, const std::vector<std::string>& hosts) {
    Prober prober(job.comm());
    std::vector<std::vector<Link>> rounds = plan_rounds(job, hosts);
    for (int pass = 0; pass < passes; ++pass) {
        for (std::vector<Link>& round : rounds) measure_round(job, prober, round);
    }
    std::vector<Link> links;
    for (const std::vector<Link>& round : rounds) links.insert(links.end(), round.begin(), round.end());
    std::ranges::sort(links, {}, [](const Link& link) { return std::pair(link.low, link.high); });
    return links;
}

}  // namespace comm::doctor
