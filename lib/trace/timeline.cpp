#include "lib/trace/timeline.hpp"

#include <set>

namespace comm {
namespace {

using namespace std::chrono_literals;

// Shorter waits are just the time that messages take, and would swamp the rest.
constexpr Duration shortest_wait = 20us;
constexpr size_t most_ranks_named = 8;

// The same on all of a communicator's ranks, and leaves room for them below 2^31, where viewers' process ids end.
uint64_t number_of(const CommInfo& info) {
    return 1 + mix(info.job->peer_table().token, info.id) % (uint64_t{1} << 30);
}

std::string name_ranks(std::span<const Blocker> blockers) {
    std::set<int> peers;
    for (const Blocker& blocker : blockers) peers.insert(blocker.peer);
    std::string text = peers.size() == 1 ? "rank" : "ranks";
    for (size_t named = 0; const int peer : peers) {
        if (named == most_ranks_named) return text + fmt::format(" and {} more", peers.size() - named);
        text += fmt::format("{} {}", named++ == 0 ? "" : ",", peer);
    }
    return text;
}

// Messages overlap, so they are asynchronous events, which an id pairs.
std::string identify(const Call& message) {
    return fmt::format(R"(,"cat":"message","name":"{}","id2":{{"local":"{}"}})", name_of(message.signature.verb),
                       static_cast<const void*>(&message));
}

}  // namespace

Timeline::Timeline(const std::string& path, const CommInfo& info, const FlightRecorder& recorder,
                   const CollectiveQueue& sequencer, P2pEngine& p2p)
    : recorder_(recorder),
      collectives_(sequencer),
      p2p_(p2p),
      file_(path, info.log),
      track_(number_of(info) + static_cast<uint64_t>(info.rank)),
      to_wall_clock_(std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch()),
      next_(recorder.entered() + 1) {
    const auto name = [&](std::string_view what, const std::string& text) {
        write('M', Clock::now(), fmt::format(R"(,"name":"{}_name","args":{{"name":{}}})", what, json_string(text)));
    };
    name("process", fmt::format("communicator {:08x}: {}", number_of(info), info.describe(info.rank)));
    name("thread", fmt::format("rank {} of {}", info.rank, info.size()));
}

void Timeline::posted(const Call& call) {
    const Time now = Clock::now();
    end_wait(now);
    if (call.signature.verb == Verb::init) next_ = recorder_.entered();  // the recorder is born with it
    if (!is_message(call.signature.verb)) return follow_sequencer(now);
    write('b', now,
          fmt::format(R"({},"args":{{"call":"{}","tag":{}}})", identify(call), describe(call.signature), call.tag));
}

void Timeline::advanced(bool moved, std::span<Call* const> completed) {
    const Time now = Clock::now();
    if (!moved) return waiting_since_ ? show_wait(now) : begin_wait(now);
    end_wait(now);
    follow_sequencer(now);
    end_messages(now, completed);
}

void Timeline::failed(const Error& cause, std::span<Call* const> abandoned) {
    const Time now = Clock::now();
    end_wait(now);
    if (!std::exchange(failure_shown_, true)) {
        write('i', now, fmt::format(R"(,"name":"failure","s":"t","args":{{"cause":{}}})", json_string(cause.what())));
    }
    follow_sequencer(now);
    end_messages(now, abandoned);
    file_.flush();
}

// A collective with nothing to do has come and gone between two looks.
void Timeline::follow_sequencer(Time now) {
    const uint64_t entered = recorder_.entered();
    const uint64_t unseen = entered + 1 - std::exchange(next_, entered + 1);
    for (const Record& record : recorder_.history(entered, unseen)) {
        if (std::exchange(in_collective_, true)) write('E', now);
        const bool known = record.number == entered && record.signature.verb != Verb::refused;
        write('B', now,
              fmt::format(R"(,"cat":"collective","name":"{}","args":{{"number":{},"call":"{}","algorithm":"{}"}})",
                          name_of(record.signature.verb), record.number, describe(record.signature),
                          known ? collectives_.algorithm() : "none"));
    }
    if (!collectives_.busy() && std::exchange(in_collective_, false)) write('E', now);
}

void Timeline::end_messages(Time now, std::span<Call* const> calls) {
    for (const Call* const call : calls) {
        if (is_message(call->signature.verb)) write('e', now, identify(*call));
    }
}

// A wait is drawn inside the running collective, so it names only those who hold that up.
void Timeline::begin_wait(Time now) {
    blockers_.clear();
    if (collectives_.busy()) {
        collectives_.blockers(blockers_);
    } else {
        p2p_.blockers(blockers_);
    }
    if (!blockers_.empty()) waiting_since_ = now;
}

void Timeline::show_wait(Time now) {
    if (wait_shown_ || !waiting_since_ || now - *waiting_since_ < shortest_wait) return;
    wait_shown_ = true;
    write('B', *waiting_since_, fmt::format(R"(,"cat":"wait","name":"waiting for {}")", name_ranks(blockers_)));
}

void Timeline::end_wait(Time now) {
    show_wait(now);
    if (std::exchange(wait_shown_, false)) write('E', now);
    waiting_since_.reset();
}

void Timeline::write(char phase, Time time, std::string_view members) {
    const auto nanoseconds = std::chrono::nanoseconds(time.time_since_epoch() + to_wall_clock_).count();
    file_.add(fmt::format(R"("ph":"{0}","pid":{1},"tid":{1},"ts":{2}.{3:03}{4})", phase, track_, nanoseconds / 1000,
                          nanoseconds % 1000, members));
}

}  // namespace comm
