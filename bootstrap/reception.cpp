#include "bootstrap/reception.hpp"

#include <sys/resource.h>

#include <filesystem>

#include "lib/net/socket.hpp"

namespace comm::meeting {
namespace {

using namespace std::chrono_literals;

// How long a silent connection keeps its place when others need one. A rank that loses it dials again.
constexpr Duration strangers_stay = 500ms;
constexpr Duration tick = 100ms;

// Half of what is free: the rest is for the process's other threads.
size_t descriptors_to_spare() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    std::error_code without_proc;
    const auto open =
        static_cast<rlim_t>(std::distance(std::filesystem::directory_iterator("/proc/self/fd", without_proc), {}));
    return std::max<size_t>((limit.rlim_cur - std::min(open, limit.rlim_cur)) / 2, 2);
}

Line::Outgoing share(const Reply& reply) { return Line::share(encode(reply)); }

}  // namespace

Reception::Reception(Descriptor listener, uint64_t job) : listener_(std::move(listener)), job_(job) {}

void Reception::run(int leaving) noexcept {
    try {
        try {
            while (!over()) step(leaving);
        } catch (...) {
            if (verdict_) throw;
            const Error error = current_error();
            fail({error.status(), "the process where the ranks meet ({}) failed: {}", this_process(), error.what()});
        }
    } catch (...) {
        // The guests see their connections close.
    }
    listener_ = {};
    guests_.clear();
}

void Reception::step(int leaving) {
    const bool has_room = guests_.empty() || guests_.size() < capacity_;
    std::vector<pollfd> wakeups{{verdict_ ? -1 : leaving, POLLIN, 0}};
    for (const Guest& guest : guests_) wakeups.push_back(guest.line.wakeup());
    if (has_room) wakeups.push_back({listener_.get(), POLLIN, 0});
    sleep_on(wakeups, Clock::now() + (roll_.empty() && has_room && !verdict_ ? forever : tick));

    auto wakeup = wakeups.begin();
    if (wakeup->revents != 0) fail({COMM_ERR_PEER_LOST, "rank 0 ({}) failed in init", this_process()});
    for (Guest& guest : guests_) {
        if ((++wakeup)->revents != 0) serve(guest);
    }
    keep_time();
    const Time stale = Clock::now() - strangers_stay;
    guests_.remove_if(
        [&](const Guest& guest) { return guest.gone || (!has_room && !guest.greeting && guest.accepted < stale); });
    if (has_room && wakeups.back().revents != 0) accept_guests();
}

void Reception::accept_guests() {
    // Counted late, as a unique id may be made long before it is used.
    if (guests_.empty()) capacity_ = descriptors_to_spare();
    while (guests_.size() < capacity_) {
        try {
            Descriptor socket = accept_from(listener_);
            if (!socket) return;
            guests_.push_back({Line(std::move(socket)), Clock::now()});
        } catch (const Error&) {
            if (guests_.size() <= held_) throw;
            capacity_ = guests_.size();
            return;
        }
        guests_.back().line.queue(Line::share(encode(Welcome{tag_of(job_)})));
    }
}

void Reception::serve(Guest& guest) {
    std::optional<Greeting> greeting;
    try {
        const bool flushed = guest.line.flush();
        if (guest.dismissed) {
            if (verdict_) progress_ = Clock::now();
            guest.gone = flushed;
        } else if (const std::optional<Message> message = guest.line.receive(guest.greeting ? 0 : longest_greeting)) {
            greeting = decode_greeting(*message);
        }
    } catch (const Error& error) {
        guest.gone = true;
        if (guest.greeting && !guest.dismissed) {
            fail({COMM_ERR_PEER_LOST, "{} died or left during init ({}), while {}", name_of(*guest.greeting),
                  error.what(), roll_.absence()});
        }
    }
    if (greeting) greet(guest, std::move(*greeting));
}

void Reception::greet(Guest& guest, Greeting greeting) {
    // A rank that has had the verdict is early for its job's next meeting, and dials again.
    if (greeting.job != job_ || told_.contains(greeting.rank)) {
        guest.gone = true;
        return;
    }
    largest_size_ = std::max(largest_size_, greeting.size);
    guest.greeting = std::move(greeting);
    if (verdict_) return dismiss(guest);
    try {
        if (roll_.admit(*guest.greeting)) progress_ = Clock::now();
    } catch (const Error& error) {
        return fail(error);
    }
    if (roll_.complete()) return decide({.kind = Reply::Kind::cards, .cards = roll_.cards()}, 10s);

    // Some places stay free for those who come back.
    guest.dismissed = held_ >= capacity_ * 3 / 4;
    held_ += guest.dismissed ? 0 : 1;
    guest.line.queue(
        share({.kind = guest.dismissed ? Reply::Kind::come_back : Reply::Kind::wait, .text = roll_.absence()}));
}

void Reception::keep_time() {
    if (verdict_ || roll_.empty()) return;
    const Time now = Clock::now();
    if (now - progress_ >= roll_.timeout()) {
        return fail(
            {COMM_ERR_TIMEOUT, "init timed out after {:g} s: {}", to_seconds(roll_.timeout()), roll_.absence()});
    }
    // Shows the guests that the host is neither frozen nor cut off.
    if (now - reminded_ < std::min<Duration>(roll_.timeout() / 2, 10s)) return;
    reminded_ = now;
    const Line::Outgoing reminder = share({.text = roll_.absence()});
    for (Guest& guest : guests_) {
        if (guest.greeting && !guest.dismissed) guest.line.queue(reminder);
    }
}

// Ranks that are still starting would wait for a host that is gone, so it stays a little to tell them. A mismatch
// shows as soon as two ranks have come, when the others are seldom far behind.
void Reception::fail(const Error& error) {
    const Duration linger = error.status() == COMM_ERR_MISMATCH ? 2s : 300ms;
    decide({.kind = Reply::Kind::failure, .status = error.status(), .text = error.what()}, linger);
}

void Reception::decide(const Reply& verdict, Duration linger) {
    if (verdict_) return;
    verdict_ = share(verdict);
    linger_ = linger + 2 * pause_between_visits(largest_size_);
    progress_ = Clock::now();
    // Last comes a rank in this process, which may exit as soon as it hears of a failure.
    const std::string here = this_process();
    for (const bool local : {false, true}) {
        for (Guest& guest : guests_) {
            if (guest.greeting && !guest.dismissed && (guest.greeting->process == here) == local) dismiss(guest);
        }
    }
}

void Reception::dismiss(Guest& guest) {
    told_.insert(guest.greeting->rank);
    guest.dismissed = true;
    guest.line.queue(verdict_);
    serve(guest);
}

bool Reception::over() const {
    if (!verdict_) return false;
    const bool sending = std::ranges::any_of(guests_, &Guest::dismissed);
    return (std::ssize(told_) >= largest_size_ && !sending) || Clock::now() - progress_ >= linger_;
}

}  // namespace comm::meeting
