#include "bootstrap/root_finder.hpp"

#include <netdb.h>

#include "bootstrap/messages.hpp"
#include "lib/base/parse.hpp"
#include "lib/net/interfaces.hpp"

namespace comm::bootstrap {

// The kernel would go on for minutes, with ever longer gaps in which a host that has just come up is not tried.
constexpr Duration longest_dial = 20s;

RootFinder::RootFinder(RootAddress root)
    : root_(std::move(root)), dialer_({.answer = server_hello(root_.job), .keep_alive = longest_dial}) {}

// Again and again, since in a container cluster a name appears, or moves, when its container starts.
void RootFinder::resolve() {
    if (Clock::now() < next_lookup_) return;
    const Clock::Blocking in_resolver;
    lookup_failure_.clear();
    for (const std::string& name : root_.names) {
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
            if (const std::optional<Address> address = Address::from(*entry->ai_addr)) add(*address);
        }
    }
    next_lookup_ = Clock::now() + (resolved() ? 10s : 1s);
}

void RootFinder::add(const Address& found) {
    const std::vector<Address> own = found.needs_scope() ? own_addresses() : std::vector<Address>();
    for (const Address& address : in_every_scope({&found, 1}, own)) {
        if (std::ranges::count(dialer_.targets(), address, &Dialer::Target::address) != 0) continue;
        for (const uint16_t port : root_.ports) dialer_.add(address, port);
    }
}

Dialer::Target* RootFinder::find(Time end, const Cancellation& cancellation) {
    resolve();
    dialer_.retry();
    do {
        Poller poller;
        dialer_.watch(poller);
        cancellation.wait(poller, end);
        if (Dialer::Target* const found = dialer_.serve(poller)) return found;
        check_still_expected();
    } while (Clock::now() < end);
    return nullptr;
}

void RootFinder::check_still_expected() const {
    if (root_.started && std::ranges::count(dialer_.targets(), 0, &Dialer::Target::error) == 0) {
        throw Error(COMM_ERR_PEER_LOST, "{} has exited, has finished with this meeting, or cannot be reached: {}",
                    root_.owner, findings());
    }
    const auto foreign = [](const Dialer::Target& target) {
        return target.foreign_since && Clock::now() - *target.foreign_since > port_handover;
    };
    if (!root_.started && root_.ports.size() == 1 && std::ranges::any_of(dialer_.targets(), foreign)) {
        throw Error(
            COMM_ERR_MISMATCH,
            "another job meets at {} port {}: give each job its own port, and all ranks of one the same COMM_JOB_ID",
            printable(root_.names.front()), root_.ports.front());
    }
}

bool RootFinder::names_this_host() const {
    if (!resolved()) return false;
    const std::vector<Address> own = own_addresses();
    return std::ranges::all_of(dialer_.targets(), [&](const Dialer::Target& target) {
        return target.address.is_loopback() || std::ranges::count(own, target.address.octets, &Address::octets) != 0;
    });
}

std::string RootFinder::findings() const {
    std::string text = lookup_failure_;
    for (const Dialer::Target& target : dialer_.targets()) {
        // The substitutes for the first port matter only where they led somewhere.
        if (target.port != root_.ports.front() && !target.foreign_since) continue;
        std::string finding = target.foreign_since ? "another job meets there" : target.failure;
        if (target.error == 0 || target.error == ETIMEDOUT) finding = "no answer";
        text += fmt::format("{}{} port {}: {}", text.empty() ? "" : "; ", target.address.text(), target.port, finding);
    }
    if (root_.ports.size() > 1 && resolved())
        text += fmt::format("; {} other ports were tried too", root_.ports.size() - 1);
    return text;
}

}  // namespace comm::bootstrap
