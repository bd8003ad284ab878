#include "bootstrap/client.hpp"

#include <thread>

#include "bootstrap/relay.hpp"
#include "bootstrap/root_finder.hpp"
#include "bootstrap/server.hpp"
#include "lib/base/system.hpp"
#include "lib/net/socket.hpp"

namespace comm::bootstrap {
namespace {

// The server's timeout names the missing ranks, so a client that has reached it waits a little longer than it does.
constexpr Duration extra_wait = 3s;

class BootstrapClient {
public:
    BootstrapClient(const LaunchInfo& launch, Bytes payload, const Settings& settings, const std::stop_token& cancelled)
        : settings_(settings),
          cancellation_(cancelled),
          log_(settings.debug, launch.rank),
          timeout_(settings.timeout),
          pause_(retry_interval(launch.size)),
          rank_(launch.rank),
          first_on_host_(launch.first_on_host),
          root_(launch.root),
          hello_(encode(ClientHello{.job = root_.job,
                                    .nonce = random_number(),
                                    .rank = launch.rank,
                                    .size = launch.size,
                                    .timeout = timeout_,
                                    .process = this_process(),
                                    .payload = {payload.begin(), payload.end()}})) {}

    // Returns where it found the server.
    Address run(MutableBytes table) {
        try {
            return meet(table);
        } catch (...) {
            if (server_) server_->set_owners_failure(current_error());
            throw;
        }
    }

private:
    Address meet(MutableBytes table) {
        while (true) {
            Dialer::Target server = find_server();
            const Address address = server.address;
            if (exchange(std::move(server), table)) return address;
            for (const Time end = Clock::now() + pause_; Clock::now() < end;) {
                Poller pause;
                cancellation_.wait(pause, end);
            }
        }
    }

    Dialer::Target find_server() {
        RootFinder finder(root_);
        for (Duration patience = 1ms;; patience = std::min(patience * 3 / 2, pause_)) {
            if (!root_.started && hosts_the_meeting(finder)) {
                log_(LogLevel::info, "the ranks meet on port {}", server_->port());
                root_ = {root_.job, this_host(), {server_->port()}, root_.owner, true};
                finder = RootFinder(root_);
            }
            Dialer::Target* const found = finder.find(std::min(Clock::now() + patience, deadline_), cancellation_);
            if (found != nullptr && Clock::now() < deadline_) return std::move(*found);
            const std::string absence =
                fmt::format("{} has not come, has failed, or cannot be reached ({})", root_.owner, finder.findings());
            if (Clock::now() >= deadline_) throw timed_out(absence);
            if (!finder.resolved() && !std::exchange(warned_of_name_, true)) {
                log_(LogLevel::warn, "{}; init keeps trying", finder.findings());
            }
            warn_if_slow(absence);
        }
    }

    // Rank 0 always listens, since the root's name may reach it through a NAT. Where another rank may own that name,
    // rank 0 joins its own server only once some rank has come there.
    bool hosts_the_meeting(const RootFinder& finder) {
        const bool named = first_on_host_ && (rank_ == 0 || *first_on_host_) && finder.names_this_host();
        if (!server_ && (rank_ == 0 || named)) start_server();
        return server_ && (!first_on_host_ || named || server_->has_clients());
    }

    // Starts none if another process serves this job. Connecting to that one then exposes a second claim to a rank.
    void start_server() {
        for (;; std::this_thread::sleep_for(20ms)) {
            try {
                server_ = BootstrapServer::start(root_.ports, root_.job, rank_);
                return;
            } catch (const Error&) {
                if (Clock::now() - started_ >= std::min(port_handover, timeout_ / 2)) throw;
            }
        }
    }

    // False if this rank must dial again.
    bool exchange(Dialer::Target server, MutableBytes all) {
        keep_alive(server.connection.socket(), Settings{}.keep_alive);
        server.connection.send(hello_);
        for (bool registered = false;;) {
            std::optional<Message> message;
            try {
                message = server.connection.receive(all.size() + 2 * longest_text);
            } catch (const Error& error) {
                if (!registered) return false;
                throw Error(COMM_ERR_PEER_LOST, "{}, where the ranks meet, died or left during init ({})", root_.owner,
                            error.what());
            }
            if (!message) {
                await(server.connection, registered);
                continue;
            }
            const Reply reply = decode_reply(*message);
            if (reply.kind == Reply::Kind::failure) throw Error(reply.status, "{}", reply.text);
            registered = true;
            cancellation_.note_registered();
            extend_deadline();
            if (reply.kind >= Reply::Kind::success) {
                if (take_table(reply, server.connection, all)) return true;
                continue;
            }
            warn_if_slow(reply.text);
            if (reply.kind == Reply::Kind::retry) {
                root_ = {root_.job, {server.address.text()}, {server.port}, root_.owner, true};
                return false;
            }
        }
    }

    // False if the server must send it after all.
    bool take_table(const Reply& reply, Connection& server, MutableBytes all) const {
        if (reply.kind == Reply::Kind::fetch) {
            if (!fetch_table(Reader(reply.payloads).get<RelayAddress>(), all, server, deadline_, cancellation_))
                return false;
        } else {
            if (reply.payloads.size() != all.size()) throw Error(COMM_ERR_SYSTEM, "the table of ranks came cut short");
            copy_bytes(all, reply.payloads);
        }
        if (reply.kind != Reply::Kind::success) relay_table(all, server, settings_, timeout_ + pause_, cancellation_);
        return true;
    }

    void await(const Connection& connection, bool registered) {
        const Time deadline = registered ? deadline_ : deadline_ + extra_wait;
        if (Clock::now() >= deadline) {
            throw timed_out(fmt::format("{}, where the ranks meet, is frozen or cut off", root_.owner));
        }
        Poller poller;
        connection.watch(poller);
        cancellation_.wait(poller, deadline);
        if (registered && connection.ready(poller)) extend_deadline();
    }

    void extend_deadline() { deadline_ = Clock::now() + timeout_ + pause_ + extra_wait; }

    void warn_if_slow(const std::string& absence) {
        if (Clock::now() - started_ < 1min || std::exchange(warned_of_delay_, true)) return;
        log_(LogLevel::warn, "init has waited for a minute: {}", absence);
    }

    [[nodiscard]] Error timed_out(const std::string& cause) const {
        return {COMM_ERR_TIMEOUT, "init timed out after {:g} s: {}", to_seconds(timeout_), cause};
    }

    const Settings& settings_;
    Cancellation cancellation_;
    Log log_;
    Duration timeout_;
    Duration pause_;
    int rank_;
    std::optional<bool> first_on_host_;
    std::unique_ptr<BootstrapServer> server_;
    RootAddress root_;  // narrowed to one port once the server is known to be there
    Message hello_;
    Time started_ = Clock::now();
    Time deadline_ = started_ + timeout_;
    bool warned_of_name_ = false;
    bool warned_of_delay_ = false;
};

}  // namespace

std::vector<Address> allgather(const LaunchInfo& launch, Bytes mine, MutableBytes all, const Settings& settings,
                               const std::stop_token& cancelled) {
    std::vector<Address> met_on(static_cast<size_t>(launch.size));
    const size_t row = mine.size() + sizeof(Address::Octets);
    Message table(met_on.size() * row);
    const Address server = BootstrapClient(launch, mine, settings, cancelled).run(table);
    for (size_t rank = 0; rank < met_on.size(); ++rank) {
        const Bytes entry = Bytes(table).subspan(rank * row, row);
        copy_bytes(all.subspan(rank * mine.size()), entry.first(mine.size()));
        const Address source{load<Address::Octets>(entry.subspan(mine.size()))};
        met_on[rank] = source.empty() ? server : source;
    }
    return met_on;
}

}  // namespace comm::bootstrap
