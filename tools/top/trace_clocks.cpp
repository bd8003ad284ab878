#include "tools/top/trace_clocks.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace comm::tools::trace {
namespace {

// Clocks drift, so each stretch of this many seconds gets an offset of its own.
constexpr double stretch = 10;
// A difference counts only if it stands out from how unevenly ranks end a call, which a single call does not show.
constexpr double least_single_difference = 5e-3;

// When a host first ended each synchronizing collective, by communicator and number.
using Ends = std::map<std::string_view, std::unordered_map<int64_t, double>>;

struct HostClock {
    std::vector<Track*> tracks;
    Ends ends;
};

struct Offset {
    double time;
    double seconds;  // to add
};

Ends ends_of(std::span<Track* const> tracks) {
    Ends ends;
    for (const Track* const track : tracks) {
        auto& by_number = ends[track->communicator];
        for (const Collective& call : track->collectives) {
            if (!call.synchronizes || call.end == never) continue;
            double& end = by_number.try_emplace(call.number, never).first->second;
            end = std::min(end, call.end);
        }
    }
    return ends;
}

size_t calls_in_common(const Ends& own, const Ends& aligned) {
    size_t calls = 0;
    for (const auto& [communicator, by_number] : own) calls += aligned.contains(communicator) ? by_number.size() : 0;
    return calls;
}

// The median difference of each stretch, by rising time.
std::vector<Offset> offsets_from(const Ends& own, const Ends& aligned) {
    std::vector<Offset> samples;
    for (const auto& [communicator, by_number] : own) {
        const auto others = aligned.find(communicator);
        if (others == aligned.end()) continue;
        for (const auto& [number, end] : by_number) {
            const auto other = others->second.find(number);
            if (other != others->second.end()) samples.push_back({end, other->second - end});
        }
    }
    if (samples.size() == 1 && std::abs(samples.front().seconds) < least_single_difference) return {};
    std::ranges::sort(samples, {}, &Offset::time);

    // A median of few would follow a call that a failure or a frozen rank has ended unevenly.
    constexpr ptrdiff_t fewest = 9;
    std::vector<Offset> offsets;
    for (auto first = samples.begin(), last = first; first != samples.end(); first = last) {
        last = std::ranges::upper_bound(first, samples.end(), first->time + stretch, {}, &Offset::time);
        const ptrdiff_t count = std::max(last - first, fewest);
        last = samples.end() - first < count + fewest ? samples.end() : first + count;
        const auto middle = first + (last - first - 1) / 2;
        const double time = middle->time;
        std::ranges::nth_element(first, middle, last, {}, &Offset::seconds);
        offsets.push_back({time, middle->seconds});
    }
    return offsets;
}

void correct(double& time, std::span<const Offset> offsets) {
    if (offsets.empty()) return;
    const auto next = std::ranges::upper_bound(offsets, time, {}, &Offset::time);
    if (next == offsets.begin() || next == offsets.end()) {
        time += (next == offsets.begin() ? offsets.front() : offsets.back()).seconds;
    } else {
        const Offset& before = *(next - 1);
        time += std::lerp(before.seconds, next->seconds, (time - before.time) / (next->time - before.time));
    }
}

void correct(Track& track, std::span<const Offset> offsets) {
    const auto correct_both = [&](double& begin, double& end) {
        correct(begin, offsets);
        correct(end, offsets);
    };
    correct_both(track.first, track.last);
    for (Collective& call : track.collectives) correct_both(call.begin, call.end);
    for (Wait& wait : track.waits) correct_both(wait.begin, wait.end);
}

}  // namespace

double align_clocks(std::span<Track* const> tracks) {
    std::map<std::string_view, HostClock> pending;
    for (Track* const track : tracks) pending[track->host_id].tracks.push_back(track);
    if (pending.size() == 1) return 0;
    for (auto& [id, host] : pending) host.ends = ends_of(host.tracks);

    Ends aligned;
    double largest = 0;
    while (!pending.empty()) {
        const auto best_known = std::ranges::max_element(
            pending, {}, [&](const auto& entry) { return calls_in_common(entry.second.ends, aligned); });
        HostClock host = std::move(pending.extract(best_known).mapped());
        const std::vector<Offset> offsets = offsets_from(host.ends, aligned);
        for (const Offset& offset : offsets) largest = std::max(largest, std::abs(offset.seconds));
        for (Track* const track : host.tracks) correct(*track, offsets);
        for (auto& [communicator, by_number] : host.ends) {
            for (auto& [number, end] : by_number) correct(end, offsets);
            aligned[communicator].merge(by_number);
        }
    }
    return largest;
}

}  // namespace comm::tools::trace
