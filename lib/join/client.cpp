#include "lib/join/client.hpp"

#include <unistd.h>

#include "bootstrap/messages.hpp"
#include "lib/base/parse.hpp"

namespace comm::join {
namespace {

// For a file that is missing, or whose members have all gone. A job may be in its init, or have others who write it.
constexpr Duration time_to_rewrite = 3s;
// Of members that have let it wait, and are no longer in the file. Parts that grow side by side take turns there.
constexpr size_t most_unlisted = 4 * JobFile::most_contacts;

std::string describe(const Contact& contact) { return fmt::format("{}, pid {}", contact.host, contact.pid); }

std::string failure_of(const Dialer& dialer) {
    if (dialer.targets().empty()) return "it has no address that another host can use (see COMM_SOCKET_IFNAME)";
    const Dialer::Target& first = dialer.targets().front();
    return fmt::format("port {} at {}: {}", first.port, first.address.text(),
                       first.foreign_since ? "another process listens there" : first.failure);
}

}  // namespace

Client::Client(const Settings& settings, std::stop_token cancelled)
    : settings_(settings), cancelled_(std::move(cancelled)), log_(settings.debug, "a newcomer") {
    while (access(settings_.job_file.c_str(), F_OK) != 0 &&
           Clock::now() < started_ + std::min(settings.timeout, time_to_rewrite)) {
        Poller pause;
        wait(pause, Clock::now() + check_interval);
    }
    file_ = JobFile::read(settings_.job_file);
}

Placement Client::await_placement() {
    next_look_ = last_hope_ = Clock::now();
    while (true) {
        if (Clock::now() >= next_look_) look_at_file();
        Poller poller;
        for (const Member& member : members_) {
            if (member.dialer) member.dialer->watch(poller);
            member.connection.watch(poller);
        }
        wait(poller, std::min(next_look_, started_ + settings_.timeout));
        for (Member& member : members_) {
            if (member.dialer) {
                greet(member, poller);
            } else if (member.connection.ready(poller)) {
                const std::optional<Placement> place = listen_to(member);
                if (!place) continue;
                // So that no other grow counts on this process.
                members_.remove_if([&](const Member& other) { return &other != &member; });
                return *place;
            }
        }
        check_progress();
    }
}

void Client::look_at_file() {
    next_look_ = Clock::now() + file_interval;
    try {
        file_ = JobFile::read(settings_.job_file);
    } catch (const Error& error) {
        log_(LogLevel::trace, "{}", error.what());  // the members that it knows may still be there
    }
    size_t unlisted = 0;
    members_.remove_if([&](const Member& one) {
        return std::ranges::count(file_.contacts, one.contact) == 0 && (!one.registered || ++unlisted > most_unlisted);
    });
    for (const Contact& contact : file_.contacts) {
        if (std::ranges::count(members_, contact, &Member::contact) == 0) members_.push_back({contact});
    }
    for (Member& member : members_) {
        if (!member.dialer && !member.connection) member.dialer = dialer_for(member.contact, settings_);
    }
}

void Client::greet(Member& member, const Poller& poller) const {
    if (Dialer::Target* const target = member.dialer->serve(poller)) {
        member.connection = std::move(target->connection);
        member.connection.send(Hello{.token = file_.token, .process = bootstrap::this_process()}.encode());
        member.failure.clear();
    } else if (member.dialer->failed()) {
        member.failure = failure_of(*member.dialer);
    } else {
        return;
    }
    member.dialer.reset();
}

std::optional<Placement> Client::listen_to(Member& member) {
    std::optional<Error> refusal;
    try {
        const std::optional<Message> message = member.connection.receive(Notice::longest + table_bytes_);
        if (!message) return {};
        const Notice notice = Notice::decode(*message);
        if (notice.kind == Notice::Kind::refusal) {
            refusal = decode_refusal(notice.body);
        } else if (notice.kind == Notice::Kind::registered) {
            member.registered = true;
        } else if (notice.kind == Notice::Kind::roll_call) {
            const auto theirs = Reader(notice.body).get<AgreedSettings>();
            if (const auto own = AgreedSettings::of(settings_); own != theirs) {
                refusal = Error(COMM_ERR_MISMATCH, "{}", theirs.difference("the job", own, "the newcomer"));
            } else {
                member.connection.send(Notice{Notice::Kind::present, notice.attempt}.encode());
            }
        } else if (notice.kind == Notice::Kind::placement) {
            const Placement place = Placement::decode(notice.body);
            attempt_ = notice.attempt;
            table_bytes_ = static_cast<size_t>(place.size) * sizeof(PeerInfoEnvelope);
            return place;
        }
    } catch (const Error& error) {
        // A member that had let it wait is dialled again at once, since it may only have ended a grow.
        if (member.registered) next_look_ = Clock::now();
        member = {.contact = std::move(member.contact), .failure = error.what()};
    }
    if (!refusal) return {};
    throw Error(refusal->status(), "a member of the job ({}) refused this process: {}", describe(member.contact),
                refusal->what());
}

void Client::check_progress() {
    const Time now = Clock::now();
    if (std::ranges::any_of(members_, [](const Member& member) { return member.failure.empty(); })) last_hope_ = now;
    if (now - last_hope_ >= time_to_rewrite) throw Error(COMM_ERR_PEER_LOST, "cannot join: {}", absence());
    if (now - started_ >= settings_.timeout)
        throw Error(COMM_ERR_TIMEOUT, "join timed out after {:g} s: {}", to_seconds(settings_.timeout), absence());
    if (now - started_ >= settings_.warn_after && !std::exchange(warned_, true))
        log_(LogLevel::warn, "join has waited for {:g} s: {}", to_seconds(settings_.warn_after), absence());
}

std::string Client::absence() const {
    if (const auto knows = std::ranges::find(members_, true, &Member::registered); knows != members_.end()) {
        return fmt::format("a member of the job ({}) knows of this process, but no comm_grow has taken it in",
                           describe(knows->contact));
    }
    const auto silent = std::ranges::find(members_, "", &Member::failure);
    if (silent != members_.end())
        return fmt::format("a member of the job ({}) is frozen or cut off, and no other answers",
                           describe(silent->contact));
    return fmt::format("the job of '{}' has ended or cannot be reached: none of its {} listed members answers ({}: {})",
                       printable(settings_.job_file), members_.size(), describe(members_.front().contact),
                       members_.front().failure);
}

void Client::exchange(Bytes mine, MutableBytes all) {
    Connection& leader = members_.front().connection;
    leader.send(Notice{Notice::Kind::peer_info, attempt_, mine}.encode());
    for (const Time deadline = Clock::now() + settings_.timeout; Clock::now() < deadline;) {
        if (const std::optional<Message> message = leader.receive(Notice::longest + table_bytes_)) {
            const Notice notice = Notice::decode(*message);
            require_protocol(notice.kind == Notice::Kind::table && notice.body.size() == all.size());
            return copy_bytes(all, notice.body);
        }
        Poller poller;
        leader.watch(poller);
        wait(poller, deadline);
    }
    throw Error(COMM_ERR_TIMEOUT, "the table of ranks did not come");
}

void Client::wait(Poller& poller, Time until) const {
    if (cancelled_.stop_requested()) throw Error(COMM_ERR_ABORTED, "join was cancelled while it waited for the job");
    poller.wake_by(cancelled_.stop_possible() ? std::min(until, Clock::now() + check_interval) : until);
    poller.wait();
}

}  // namespace comm::join
