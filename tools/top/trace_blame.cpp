#include "tools/top/trace_blame.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "tools/top/trace_clocks.hpp"

namespace comm::tools::trace {
namespace {

// These two bound the work for one wait, so that the whole is linear in the files.
constexpr int most_samples = 64;
constexpr size_t most_ranks_followed = 256;
constexpr double sample_interval = 100e-6;
// The timeline names no more of a wait's peers.
constexpr size_t most_peers_named = 8;

std::vector<std::vector<Track*>> tracks_by_job(std::vector<Track>& tracks) {
    std::vector<size_t> leader(tracks.size());
    std::iota(leader.begin(), leader.end(), 0);
    const auto root_of = [&](size_t track) {
        while (leader[track] != track) track = leader[track] = leader[leader[track]];
        return track;
    };
    for (const auto shared : {&Track::init, &Track::process}) {
        std::map<std::string_view, size_t> first_with;
        for (size_t track = 0; track < tracks.size(); ++track) {
            const size_t root = root_of(first_with.try_emplace(tracks[track].*shared, track).first->second);
            leader[root_of(track)] = root;
        }
    }
    std::vector<std::vector<Track*>> jobs(tracks.size());
    for (size_t track = 0; track < tracks.size(); ++track) jobs[root_of(track)].push_back(&tracks[track]);
    std::erase_if(jobs, [](const auto& job) { return job.empty(); });
    return jobs;
}

const Collective* find_collective(const Track& track, int64_t number) {
    const auto found = std::ranges::lower_bound(track.collectives, number, {}, &Collective::number);
    return found != track.collectives.end() && found->number == number ? &*found : nullptr;
}

class Blame {
public:
    Blame(const Timelines& timelines, std::vector<Track*> tracks) : timelines_(timelines) {
        summary_.clock_correction = align_clocks(tracks);
        // A rank's number is the one that it has in its largest communicator's init.
        std::ranges::sort(tracks, {}, [](const Track* track) {
            return std::tuple(-int64_t{track->size}, track->first, track->job_rank);
        });
        find_ranks(tracks);
        for (const Track* const track : tracks) add(*track);
        for (Rank& rank : ranks_) rank.spans = disjoint(std::move(rank.spans));
        summary_.seconds = end_ - summary_.begin;
    }

    JobSummary summarize() && {
        for (size_t rank = 0; rank < ranks_.size(); ++rank) {
            for (const Span& span : ranks_[rank].spans) {
                if (span.end == never) note_unfinished(rank, span);
                count(rank, span);
            }
        }
        return std::move(summary_);
    }

private:
    struct Member {
        size_t rank;
        const Track* track;  // null if the files lack it
    };
    struct Entry {
        double time;
        int job_rank;
    };
    struct Communicator {
        std::map<int, Member> members;                    // by job rank
        std::unordered_map<int64_t, Entry> last_entries;  // by a collective's number
        std::optional<int> furthest_behind;               // the member whose last collective is the earliest
    };
    // A part of a wait.
    struct Span {
        double begin;
        double end;
        const Wait* wait;
        const Track* track;
        const Communicator* communicator;

        [[nodiscard]] const Collective* collective() const {
            return wait->collective == Wait::in_messages ? nullptr : &track->collectives[wait->collective];
        }
    };
    struct Rank {
        std::vector<Span> spans;
        double last = -never;  // of its events
        uint64_t search = 0;   // the latest that has come by
    };
    struct Origin {
        size_t rank;
        bool late;
    };
    // What a peer is to a wait at some moment, from the likeliest cause to none.
    enum class Standing : uint8_t { late, in_call, done };

    size_t new_rank(int number, const Track* track) {
        summary_.ranks.push_back({number, track});
        ranks_.emplace_back();
        return ranks_.size() - 1;
    }

    // A process is one rank in all its inits, unless one of them shows that its threads are several.
    void find_ranks(std::span<Track* const> tracks) {
        std::map<std::pair<std::string_view, std::string_view>, int> number_in_init;
        std::set<std::string_view> threaded;
        for (const Track* const track : tracks) {
            const auto entry = number_in_init.try_emplace({track->process, track->init}, track->job_rank).first;
            if (entry->second != track->job_rank) threaded.insert(track->process);
        }
        std::map<std::string_view, size_t> of_process;
        for (const Track* const track : tracks) {
            const auto [member, is_new] = of_member_.try_emplace({track->init, track->job_rank});
            if (!is_new) continue;
            if (threaded.contains(track->process) || !of_process.contains(track->process))
                of_process[track->process] = new_rank(track->job_rank, track);
            member->second = of_process[track->process];
        }
    }

    size_t rank_of(std::string_view init, int job_rank) {
        const auto [member, is_new] = of_member_.try_emplace({init, job_rank});
        if (is_new) member->second = new_rank(job_rank, nullptr);
        return member->second;
    }

    void add(const Track& track) {
        Communicator& communicator = communicators_[track.communicator];
        const size_t rank = rank_of(track.init, track.job_rank);
        communicator.members[track.job_rank] = {rank, &track};
        const auto reached = [](const Track& one) {
            return one.collectives.empty() ? -1 : one.collectives.back().number;
        };
        std::optional<int>& behind = communicator.furthest_behind;
        if (!behind || reached(track) < reached(*communicator.members.at(*behind).track)) behind = track.job_rank;
        for (const Collective& call : track.collectives) {
            const Entry entry{call.begin, track.job_rank};
            Entry& last = communicator.last_entries.try_emplace(call.number, entry).first->second;
            if (entry.time > last.time) last = entry;
        }
        for (const Wait& wait : track.waits) {
            const Span span{wait.begin, wait.end, &wait, &track, &communicator};
            if (span.collective() != nullptr && span.collective()->number == 0) continue;  // starting is no step
            for (const int peer : timelines_.peers[wait.peers]) {
                if (!communicator.members.contains(peer)) communicator.members[peer] = {rank_of(track.init, peer), {}};
            }
            ranks_[rank].spans.push_back(span);
        }
        ranks_[rank].last = std::max(ranks_[rank].last, track.last);
        summary_.begin = std::min(summary_.begin, track.first);
        end_ = std::max(end_, track.last);
    }

    // A rank may wait on several communicators at once. The wait that began last is what keeps it from going on.
    static std::vector<Span> disjoint(std::vector<Span> spans) {
        std::ranges::stable_sort(spans, {}, &Span::begin);
        std::vector<Span> result;
        result.reserve(spans.size());
        std::vector<Span> open;
        double now = -never;
        const auto advance = [&](double until) {
            while (!open.empty() && now < until) {
                Span part = open.back();
                if (part.end <= until) open.pop_back();
                part.begin = now;
                part.end = std::min(part.end, until);
                if (part.begin < part.end) now = result.emplace_back(part).end;
            }
            now = until;
        };
        for (const Span& span : spans) {
            advance(span.begin);
            open.push_back(span);
        }
        advance(never);
        return result;
    }

    [[nodiscard]] const Span* wait_at(size_t rank, double time) const {
        const std::vector<Span>& spans = ranks_[rank].spans;
        const auto found = std::ranges::upper_bound(spans, time, {}, &Span::end);
        return found != spans.end() && found->begin <= time ? &*found : nullptr;
    }

    [[nodiscard]] static Standing standing_of(int peer, const Span& span, double time) {
        const Collective* const own = span.collective();
        const Track* const track = span.communicator->members.at(peer).track;
        if (own == nullptr || track == nullptr) return Standing::in_call;
        if (const Collective* const call = find_collective(*track, own->number))
            return time < call->begin ? Standing::late : time < call->end ? Standing::in_call : Standing::done;
        // If this rank has gone on to further calls, the peer has come, and it is its timeline that ends early.
        return own == &span.track->collectives.back() ? Standing::late : Standing::in_call;
    }

    // A wait names the peers that it lacked when it began. Where it needs every rank, it lasts until the last has come.
    [[nodiscard]] std::optional<int> last_to_come(const Span& span, double time) const {
        const Collective* const own = span.collective();
        if (own == nullptr || (!own->synchronizes && timelines_.peers[span.wait->peers].size() < most_peers_named))
            return {};
        const Communicator& communicator = *span.communicator;
        for (const int peer : {*communicator.furthest_behind, communicator.last_entries.at(own->number).job_rank}) {
            if (standing_of(peer, span, time) == Standing::late) return peer;
        }
        return {};
    }

    std::optional<Origin> through_peer(int peer, Standing standing, const Span& span, double time) {
        const size_t rank = span.communicator->members.at(peer).rank;
        if (std::exchange(ranks_[rank].search, search_) == search_ || ++followed_ > most_ranks_followed) return {};
        const Span* const own = wait_at(rank, time);
        if (own == nullptr) return Origin{rank, standing == Standing::late || span.collective() == nullptr};
        if (const std::optional<Origin> further = through_wait(*own, time)) return further;
        // A rank that is frozen in a wait seems to wait for peers that have long done their part.
        const auto done = [&](int other) { return standing_of(other, *own, time) == Standing::done; };
        if (standing == Standing::late || std::ranges::all_of(timelines_.peers[own->wait->peers], done))
            return Origin{rank, standing == Standing::late};
        return {};
    }

    std::optional<Origin> through_wait(const Span& span, double time) {
        if (const std::optional<int> peer = last_to_come(span, time))
            return through_peer(*peer, Standing::late, span, time);
        for (const Standing standing : {Standing::late, Standing::in_call}) {
            for (const int peer : timelines_.peers[span.wait->peers]) {
                if (standing_of(peer, span, time) != standing) continue;
                if (const std::optional<Origin> origin = through_peer(peer, standing, span, time)) return origin;
            }
        }
        return {};
    }

    std::optional<Origin> origin_of(size_t waiter, const Span& span, double time) {
        ranks_[waiter].search = ++search_;
        followed_ = 0;
        return through_wait(span, time);
    }

    void note_unfinished(size_t waiter, const Span& span) {
        BlamedWait wait{waiter, {}, name_of(span), number_of(span), end_ - span.wait->begin};
        if (const std::optional<Origin> origin = origin_of(waiter, span, end_)) wait.origin = origin->rank;
        summary_.unfinished.push_back(wait);
    }

    [[nodiscard]] CallName name_of(const Span& span) const {
        return {timelines_.calls[span.wait->call], span.track->communicator_name};
    }

    // The origin may change during a wait, so each equal part of it is sampled. The golden ratio moves the sample
    // about in its part, so that it does not fall in step with a loop of the program's.
    void count(size_t waiter, const Span& span) {
        const double seconds = std::min(span.end, ranks_[waiter].last) - span.begin;
        if (!(seconds > 0)) return;
        summary_.ranks[waiter].seconds_waiting += seconds;
        const int samples = static_cast<int>(std::min<double>(std::ceil(seconds / sample_interval), most_samples));
        const double part = seconds / samples;
        std::map<size_t, double> by_origin;
        for (int sample = 0; sample < samples; ++sample) {
            phase_ = std::fmod(phase_ + std::numbers::phi, 1);
            const std::optional<Origin> origin = origin_of(waiter, span, span.begin + (sample + phase_) * part);
            (origin ? by_origin[origin->rank] : summary_.seconds_without_origin) += part;
            if (origin && origin->late) summary_.ranks[origin->rank].seconds_late += part;
        }
        for (const auto& [rank, share] : by_origin) {
            RankSummary& origin = summary_.ranks[rank];
            origin.seconds_waited_for += share;
            origin.by_waiter[waiter] += share;
            origin.by_call[name_of(span)] += share;
            if (!origin.longest || share > origin.longest->seconds)
                origin.longest = {waiter, rank, name_of(span), number_of(span), share};
        }
    }

    static std::optional<int64_t> number_of(const Span& span) {
        return span.collective() != nullptr ? std::optional(span.collective()->number) : std::nullopt;
    }

    const Timelines& timelines_;
    JobSummary summary_;
    std::vector<Rank> ranks_;                                       // as in the summary
    std::map<std::pair<std::string_view, int>, size_t> of_member_;  // by init and job rank
    std::map<std::string_view, Communicator> communicators_;
    double end_ = -never;
    uint64_t search_ = 0;
    size_t followed_ = 0;
    double phase_ = 0;
};

}  // namespace

std::vector<JobSummary> summarize_jobs(Timelines& timelines) {
    std::vector<JobSummary> jobs;
    for (std::vector<Track*>& tracks : tracks_by_job(timelines.tracks))
        jobs.push_back(Blame(timelines, std::move(tracks)).summarize());
    std::ranges::sort(jobs, {}, &JobSummary::begin);
    return jobs;
}

}  // namespace comm::tools::trace
