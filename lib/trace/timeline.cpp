#include "lib/trace/timeline.hpp"

#include <set>

namespace comm {
namespace {

// Shorter waits are just the time that messages take, and would swamp the rest.
constexpr Duration shortest_wait = 20us;
constexpr size_t most_ranks_named = 8;

// "ranks 0, 1 (job ranks 4, 6)"
std::string name_ranks(std::span<const Blocker> blockers, std::span<const int> members) {
    std::set<int> peers;
    for (const Blocker& blocker : blockers) peers.insert(blocker.peer);
    std::string in_part = peers.size() == 1 ? "rank" : "ranks";
    std::string in_job = in_part;
    size_t named = 0;
    for (auto peer = peers.begin(); peer != peers.end() && named < most_ranks_named; ++peer, ++named) {
        in_part += fmt::format("{} {}", named == 0 ? "" : ",", *peer);
        in_job += fmt::format("{} {}", named == 0 ? "" : ",", members[static_cast<size_t>(*peer)]);
    }
    const std::string text = in_part == in_job ? in_part : fmt::format("{} (job {})", in_part, in_job);
    return named < peers.size() ? fmt::format("{} and {} more", text, peers.size() - named) : text;
}

// Messages overlap, so they are asynchronous events, which an id pairs.
std::string identify(const Task& message) {
    return fmt::format(R"(,"cat":"message","name":"{}","id2":{{"local":"{}"}})", name_of(message.call.signature.kind),
                       static_cast<const void*>(&message));
}

}  // namespace

Timeline::Timeline(const std::string& path, const Log& log, uint64_t identity, int rank, std::span<const int> members,
                   std::string_view process)
    : file_(path, log),
      // Viewers' process ids end at 2^31.
      track_(1 + identity % (uint64_t{1} << 30) + static_cast<uint64_t>(rank)),
      members_(members),
      to_wall_clock_(std::chrono::system_clock::now().time_since_epoch() - Stopwatch::now().time_since_epoch()) {
    const auto name = [&](std::string_view what, const std::string& text) {
        write('M', Stopwatch::now(), fmt::format(R"(,"name":"{}_name","args":{{"name":{}}})", what, json_string(text)));
    };
    name("process", fmt::format("communicator {:08x}: {}", track_ - static_cast<uint64_t>(rank), process));
    name("thread", fmt::format("rank {} of {}", rank, members.size()));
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
    const int member = members_[static_cast<size_t>(peer)];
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
    write('B', *waiting_since_,
          fmt::format(R"(,"cat":"wait","name":"waiting for {}")", name_ranks(blockers_, members_)));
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
