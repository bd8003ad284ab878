#include "lib/trace/timeline.hpp"

#include <unistd.h>

#include <set>

#include "lib/base/hash.hpp"

namespace comm {
namespace {

// Shorter waits are just the time that messages take, and would swamp the rest.
constexpr Duration shortest_wait = 20us;
constexpr size_t most_ranks_named = 8;

// Viewers' process ids end at 2^31.
constexpr uint64_t track_numbers = uint64_t{1} << 30;

// With the pid, it tells this process from that of an earlier run. Containers give every run the same pids.
const auto load_time = std::chrono::system_clock::now().time_since_epoch().count();

// A name such as "waiting for ranks 0, 1 (job ranks 4, 6)", and the latter again for programs.
std::string describe_wait(std::span<const Blocker> blockers, std::span<const int> members) {
    std::set<int> peers;
    for (const Blocker& blocker : blockers) peers.insert(blocker.peer);
    std::string in_part;
    std::string in_job;
    size_t named = 0;
    for (auto peer = peers.begin(); peer != peers.end() && named < most_ranks_named; ++peer, ++named) {
        in_part += fmt::format("{}{}", named == 0 ? "" : ", ", *peer);
        in_job += fmt::format("{}{}", named == 0 ? "" : ", ", members[static_cast<size_t>(*peer)]);
    }
    const char* const ranks = peers.size() == 1 ? "rank" : "ranks";
    std::string name = fmt::format("waiting for {} {}", ranks, in_part);
    if (in_part != in_job) name += fmt::format(" (job {} {})", ranks, in_job);
    if (named < peers.size()) name += fmt::format(" and {} more", peers.size() - named);
    return fmt::format(R"(,"cat":"wait","name":"{}","args":{{"job_ranks":[{}]}})", name, in_job);
}

// For `comm-top --trace`. Ids are text, since tools that rewrite JSON round long numbers.
std::string describe_track(const Timeline::Subject& subject) {
    return fmt::format(
        R"(,"job":"{:08x}","communicator":"{:x}","communicator_name":{},"size":{},"job_rank":{},"host_id":"{:x}",)"
        R"("host":{},"host_pid":{},"process":"{:x}")",
        mix(subject.job, 0) % track_numbers, subject.communicator, json_string(subject.communicator_name),
        subject.members.size(), subject.members[static_cast<size_t>(subject.rank)], subject.host,
        json_string(subject.host_name), getpid(), load_time);
}

// Messages overlap, so they are asynchronous events, which an id pairs.
std::string identify(const Task& message) {
    return fmt::format(R"(,"cat":"message","name":"{}","id2":{{"local":"{}"}})", name_of(message.call.signature.kind),
                       static_cast<const void*>(&message));
}

}  // namespace

Timeline::Timeline(const std::string& path, const Log& log, const Subject& subject)
    : file_(path, log),
      track_(1 + mix(subject.job, subject.communicator) % track_numbers + static_cast<uint64_t>(subject.rank)),
      members_(subject.members),
      to_wall_clock_(std::chrono::system_clock::now().time_since_epoch() - Stopwatch::now().time_since_epoch()) {
    const auto name = [&](std::string_view what, const std::string& text, std::string_view more = {}) {
        write('M', Stopwatch::now(),
              fmt::format(R"(,"name":"{}_name","args":{{"name":{}{}}})", what, json_string(text), more));
    };
    name("process",
         fmt::format("communicator {:08x}: {}", track_ - static_cast<uint64_t>(subject.rank), subject.description));
    name("thread", fmt::format("rank {} of {}", subject.rank, members_.size()), describe_track(subject));
}

void Timeline::begin_collective(uint64_t number, const Signature& signature, const char* algorithm) try {
    if (waiting_since_) end_wait(Stopwatch::now());
    in_collective_ = true;
    unwritten_ = {Stopwatch::now(), number, signature, algorithm};
} catch (const std::bad_alloc&) {
    file_.end_early();
}

void Timeline::write_beginning() {
    if (!unwritten_) return;
    const auto [time, number, signature, algorithm] = *std::exchange(unwritten_, std::nullopt);
    write('B', time,
          fmt::format(R"(,"cat":"collective","name":"{}","args":{{"number":{},"call":"{}","algorithm":"{}"}})",
                      name_of(signature.kind), number, describe(signature), algorithm));
}

void Timeline::end_collective() try {
    const Instant now = Stopwatch::now();
    end_wait(now);
    if (std::exchange(in_collective_, false)) write('E', now);
} catch (const std::bad_alloc&) {
    file_.end_early();
}

void Timeline::begin_message(const Task& task) try {
    const Instant now = Stopwatch::now();
    end_wait(now);
    const int peer = task.call.signature.root;
    const int member = peer == COMM_ANY_SOURCE ? peer : members_[static_cast<size_t>(peer)];
    const std::string in_job = member == peer ? "" : fmt::format(R"(,"peer_job_rank":{})", member);
    write('b', now,
          fmt::format(R"({},"args":{{"call":"{}","tag":{}{}}})", identify(task), describe(task.call.signature),
                      task.call.tag, in_job));
} catch (const std::bad_alloc&) {
    file_.end_early();
}

void Timeline::moved(std::span<Task* const> completed) try {
    const Instant now = Stopwatch::now();
    end_wait(now);
    for (const Task* const task : completed) {
        if (is_message(task->call.signature.kind)) write('e', now, identify(*task));
    }
} catch (const std::bad_alloc&) {
    file_.end_early();
}

void Timeline::stood_still(std::span<const Blocker> blockers) try {
    write_beginning();
    if (waiting_since_) return show_wait(Stopwatch::now());
    blockers_.assign(blockers.begin(), blockers.end());
    if (!blockers.empty()) waiting_since_ = Stopwatch::now();
} catch (const std::bad_alloc&) {
    file_.end_early();
}

void Timeline::failed(const Error& cause, std::span<Task* const> abandoned) try {
    moved(abandoned);
    if (!std::exchange(failure_shown_, true)) {
        write('i', Stopwatch::now(),
              fmt::format(R"(,"name":"failure","s":"t","args":{{"cause":{}}})", json_string(cause.what())));
    }
    end_collective();
    file_.flush();
} catch (const std::bad_alloc&) {
    file_.end_early();
}

void Timeline::show_wait(Instant now) {
    if (wait_shown_ || !waiting_since_ || now - *waiting_since_ < shortest_wait) return;
    wait_shown_ = true;
    write('B', *waiting_since_, describe_wait(blockers_, members_));
}

void Timeline::end_wait(Instant now) {
    write_beginning();
    show_wait(now);
    if (std::exchange(wait_shown_, false)) write('E', now);
    waiting_since_.reset();
}

void Timeline::write(char phase, Instant time, std::string_view members) {
    const auto nanoseconds = std::chrono::nanoseconds(time.time_since_epoch() + to_wall_clock_).count();
    file_.add(fmt::format(R"("ph":"{0}","pid":{1},"tid":{1},"ts":{2}.{3:03}{4})", phase, track_, nanoseconds / 1000,
                          nanoseconds % 1000, members));
}

}  // namespace comm
