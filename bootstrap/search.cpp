#include "bootstrap/search.hpp"

#include <netdb.h>

#include <system_error>

#include "bootstrap/messages.hpp"
#include "lib/base/parse.hpp"
#include "lib/net/socket.hpp"

namespace comm::meeting {
namespace {

using namespace std::chrono_literals;

// The kernel would go on for minutes, with ever longer gaps in which a host that has just come up is not tried.
constexpr Duration longest_dial = 20s;

enum class Peer : uint8_t { none, itself, other };

Peer peer_of(const Descriptor& socket) {
    sockaddr_storage near{};
    sockaddr_storage far{};
    socklen_t length = sizeof far;
    if (getpeername(socket.get(), reinterpret_cast<sockaddr*>(&far), &length) != 0) return Peer::none;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&near), &length);
    return std::memcmp(&near, &far, length) == 0 ? Peer::itself : Peer::other;
}

}  // namespace

// Again and again, since in a container cluster a name appears, or moves, when its container starts.
void Search::resolve() {
    if (Clock::now() < next_lookup_) return;
    lookup_failure_.clear();
    for (const std::string& name : venue_.names) {
        addrinfo hints{};
        hints.ai_socktype = SOCK_STREAM;
        addrinfo* first = nullptr;
        errno = 0;  // the resolver reports a lack of descriptors as an unknown name
        if (const int code = getaddrinfo(name.c_str(), nullptr, &hints, &first); code != 0) {
            if (errno == EMFILE) throw system_error("look up " + printable(name));
            lookup_failure_ = fmt::format("the name {} does not resolve ({})", printable(name), gai_strerror(code));
            continue;
        }
        const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
        for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
            const std::optional<Address> address = Address::from(*entry->ai_addr);
            if (!address || std::ranges::count(doors_, *address, &Door::address) != 0) continue;
            for (const uint16_t port : venue_.ports) doors_.push_back({*address, port});
        }
    }
    next_lookup_ = Clock::now() + (resolved() ? 10s : 1s);
}

void Search::dial(Door& door) {
    if (door.line) {
        const Peer peer = peer_of(door.line->socket());
        if (peer == Peer::other || (peer == Peer::none && Clock::now() - door.dialled < longest_dial)) return;
        // Dialling a free local port can pick it as the source too, and TIME_WAIT would then keep it from the host.
        const linger reset{1, 0};
        setsockopt(door.line->socket().get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
        door.line.reset();
        door.finding = "no answer";
    }
    door.dialled = Clock::now();
    if (Descriptor socket = connect_to(door.address, door.port)) {
        door.line.emplace(std::move(socket));
    } else {
        door.finding = std::generic_category().message(errno);
    }
}

bool Search::welcomes(Door& door) const {
    try {
        const std::optional<Message> message = door.line->receive(longest_text);
        if (!message) return false;
        if (decode_welcome(*message).job_tag == tag_of(venue_.job)) return true;
        door.finding = "another job meets there";
        door.foreign_since = door.foreign_since.value_or(Clock::now());
    } catch (const Error& error) {
        door.finding = error.what();
        door.foreign_since.reset();
    }
    door.line.reset();
    return false;
}

std::optional<Line> Search::round(Time end) {
    resolve();
    for (Door& door : doors_) dial(door);
    do {
        check_hope();
        std::vector<pollfd> wakeups;
        std::vector<size_t> dialled;
        for (size_t i = 0; i < doors_.size(); ++i) {
            if (!doors_[i].line) continue;
            wakeups.push_back(doors_[i].line->wakeup());
            dialled.push_back(i);
        }
        sleep_on(wakeups, end);
        for (size_t i = 0; i < wakeups.size(); ++i) {
            if (wakeups[i].revents == 0 || !welcomes(doors_[dialled[i]])) continue;
            found_ = dialled[i];
            std::optional<Line> line = std::move(doors_[found_].line);
            for (Door& door : doors_) door = {door.address, door.port};
            return line;
        }
    } while (Clock::now() < end);
    return {};
}

void Search::settle() {
    std::swap(doors_.front(), doors_[found_]);
    doors_.erase(doors_.begin() + 1, doors_.end());
    venue_.ports = {doors_.front().port};
    venue_.names.clear();
    venue_.open = true;
}

void Search::check_hope() const {
    if (venue_.open && std::ranges::none_of(doors_, [](const Door& door) { return door.finding.empty(); })) {
        throw Error(COMM_ERR_PEER_LOST, "{} has exited, has finished with this meeting, or cannot be reached: {}",
                    venue_.host, findings());
    }
    const auto foreign = [](const Door& door) {
        return door.foreign_since && Clock::now() - *door.foreign_since > handover;
    };
    if (!venue_.open && venue_.ports.size() == 1 && std::ranges::any_of(doors_, foreign)) {
        throw Error(
            COMM_ERR_MISMATCH,
            "another job meets at {} port {}: give each job its own port, and all ranks of one the same COMM_JOB_ID",
            printable(venue_.names.front()), venue_.ports.front());
    }
}

std::string Search::findings() const {
    std::string text = lookup_failure_;
    for (const Door& door : doors_) {
        // The substitutes for the first port matter only where they led somewhere.
        if (door.port != venue_.ports.front() && !door.foreign_since) continue;
        text += fmt::format("{}{} port {}: {}", text.empty() ? "" : "; ", door.address.text(), door.port,
                            door.finding.empty() ? "no answer" : door.finding);
    }
    if (venue_.ports.size() > 1 && resolved())
        text += fmt::format("; {} other ports were tried too", venue_.ports.size() - 1);
    return text;
}

}  // namespace comm::meeting
