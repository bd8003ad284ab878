#include "bootstrap/server.hpp"

#include <dirent.h>
#include <sys/resource.h>
#include <sys/un.h>

#include "lib/base/system.hpp"
#include "lib/net/socket.hpp"

namespace comm::bootstrap {
namespace {

// How long a silent connection keeps its place when others need one. A rank that loses it dials again.
constexpr Duration hello_grace = 500ms;
constexpr Duration timer_interval = 100ms;
// Up to this, sending every rank its own copy of the table is quicker than having ranks relay it.
constexpr size_t most_bytes_sent_directly = 1 * mib;

// Half of what is free: the rest is for the process's other threads.
size_t descriptors_to_spare() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t open = 0;
    // Not a directory_iterator, which ends the process if libstdc++ runs out of memory in it.
    if (DIR* const folder = opendir("/proc/self/fd")) {
        while (const dirent* const entry = readdir(folder)) open += entry->d_name[0] == '.' ? 0 : 1;
        closedir(folder);
    }
    return std::max<size_t>((limit.rlim_cur - std::min(open, limit.rlim_cur)) / 2, 2);
}

// Without this, a second rank 0 would take the next port and split the ranks. An abstract socket's name is a lock
// that has the scope of a port and dies with its process. Nothing is returned if another holds it.
std::optional<Descriptor> lock_job(uint64_t job, uint16_t first_port) {
    Descriptor held = Descriptor::from([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); });
    sockaddr_un name{AF_UNIX, {}};
    fmt::format("libcomm-meeting-{:08x}-{}", job >> 32, first_port).copy(&name.sun_path[1], sizeof name.sun_path - 1);
    // A sandbox that forbids such sockets costs only that check.
    if (held && bind(held.get(), reinterpret_cast<sockaddr*>(&name), sizeof name) != 0 && errno == EADDRINUSE)
        return {};
    return held;
}

}  // namespace

std::unique_ptr<BootstrapServer> BootstrapServer::start(std::span<const uint16_t> ports, uint64_t job, int rank) {
    std::optional<Descriptor> lock = lock_job(job, ports.front());
    if (!lock) return nullptr;
    for (const uint16_t port : ports) {
        Descriptor listener = listen_on(port);
        if (!listener) continue;
        auto server = std::make_unique<BootstrapServer>(std::move(listener), job, fmt::format("rank {}", rank));
        server->job_lock_ = std::move(*lock);
        server->thread_ = start_thread("comm-bootstrap", [running = server.get()] { running->run(); });
        return server;
    }
    throw Error(COMM_ERR_SYSTEM,
                "this rank cannot listen for the other ranks: port {}{} taken (name a free one in COMM_ROOT)",
                ports.front(), ports.size() == 1 ? " is" : " and its substitutes are");
}

void BootstrapServer::start_detached(Descriptor listener, uint64_t job) {
    const auto server =
        std::make_shared<BootstrapServer>(std::move(listener), job, "the process that made the unique id");
    start_thread("comm-bootstrap", [server] { server->run(); }).detach();
}

BootstrapServer::BootstrapServer(Descriptor listener, uint64_t job, std::string_view owner)
    : job_(job), owner_(fmt::format("{} ({})", owner, this_process())), port_(port_of(listener)) {
    acceptor_.emplace(std::move(listener), hello_grace, Connection::share(server_hello(job)));
}

BootstrapServer::~BootstrapServer() {
    stop_.ring();
    if (thread_.joinable()) thread_.join();
}

void BootstrapServer::set_owners_failure(const Error& cause) {
    const std::scoped_lock lock(mutex_);
    owners_failure_ = cause;
}

void BootstrapServer::run() noexcept {
    try {
        try {
            while (!finished()) step();
        } catch (...) {
            if (result_) throw;
            const Error error = current_error();
            fail_with_owner(error.status(), error);
        }
    } catch (...) {
        // The clients see their connections close.
    }
    acceptor_.reset();
    clients_.clear();
    distributor_.reset();
}

void BootstrapServer::step() {
    Poller poller;
    if (!result_) poller.watch(stop_.descriptor(), POLLIN);
    if (result_ || !registry_.empty()) poller.wake_by(Clock::now() + timer_interval);
    for (const Client& client : clients_) client.connection.watch(poller);
    if (distributor_) distributor_->watch(poller);
    acceptor_->watch(poller, capacity_ - std::min(capacity_, identified()));
    poller.wait();

    // Counted late, as a unique id may be made long before it is used.
    if (connections() == 0) capacity_ = descriptors_to_spare();
    if (poller.ready(stop_.descriptor())) {
        const std::scoped_lock lock(mutex_);
        fail_with_owner(COMM_ERR_PEER_LOST, owners_failure_);
    }
    clients_.remove_if([&](Client& client) { return client.connection.ready(poller) && !serve(client); });
    try {
        acceptor_->serve(poller, [this](Connection& connection) { return identify(connection); });
    } catch (const Error&) {
        if (!distributor_ && connections() <= waiting_) throw;
        capacity_ = connections();
    }
    if (distributor_) distribute(poller);
    check_timers();
    clients_.remove_if([](const Client& client) { return client.closing && client.connection.flushed(); });
}

bool BootstrapServer::identify(Connection& connection) {
    ClientHello hello;
    try {
        const std::optional<Message> message = connection.receive(longest_client_hello);
        if (!message) return false;
        hello = decode_client_hello(*message);
    } catch (const Error&) {
        return true;
    }
    // A rank that has had the result is early for its job's next init, and dials again.
    if (hello.job != job_ || told_.contains(hello.rank)) return true;
    Address source = peer_of(connection.socket()).value_or(Address{});
    if (source.is_loopback() || std::ranges::count(own_addresses_, source) != 0) source = {};
    hello.payload = Writer().append(hello.payload).put(source.octets).message();
    clients_.push_back({std::move(connection), std::move(hello)});
    admit(clients_.back());
    return true;
}

void BootstrapServer::admit(Client& client) {
    has_clients_ = true;
    largest_size_ = std::max(largest_size_, client.hello.size);
    if (result_) return send_result(client);
    try {
        if (registry_.add(client.hello)) progress_ = Clock::now();
    } catch (const Error& error) {
        return fail(error);
    }
    if (registry_.complete()) return succeed();

    // Some places stay free for the clients that retry.
    client.closing = waiting_ >= capacity_ * 3 / 4;
    waiting_ += client.closing ? 0 : 1;
    client.connection.send(
        encode(Reply{.kind = client.closing ? Reply::Kind::retry : Reply::Kind::wait, .text = registry_.absence()}));
}

// Says whether the connection is still good.
bool BootstrapServer::serve(Client& client) {
    if (client.closing && result_) progress_ = Clock::now();
    try {
        client.connection.receive(0);  // a client sends nothing after its hello
        return true;
    } catch (const Error& error) {
        if (!std::exchange(client.closing, true)) {
            told_.insert(client.hello.rank);  // so that the server does not linger for it
            fail({COMM_ERR_PEER_LOST, "{} died or left during init ({}), while {}", name_of(client.hello), error.what(),
                  registry_.absence()});
        }
        return false;
    }
}

void BootstrapServer::check_timers() {
    if ((result_ && !distributor_) || registry_.empty()) return;
    const Time now = Clock::now();
    if (!result_ && now - progress_ >= registry_.timeout()) {
        return fail({COMM_ERR_TIMEOUT, "init timed out after {:g} s: {}", to_seconds(registry_.timeout()),
                     registry_.absence()});
    }
    // Shows the clients that the server is neither frozen nor cut off.
    if (now - last_heartbeat_ < std::min<Duration>(registry_.timeout() / 2, 10s)) return;
    last_heartbeat_ = now;
    const std::string reason = result_ ? "all ranks have come, and pass their addresses on" : registry_.absence();
    const Connection::Shared heartbeat = Connection::share(encode(Reply{.text = reason}));
    if (distributor_) distributor_->send_to_waiting(heartbeat);
    for (Client& client : clients_) {
        if (!client.closing) client.connection.send(heartbeat);
    }
}

void BootstrapServer::succeed() {
    const Message table = registry_.payloads();
    const Connection::Shared success =
        Connection::share(encode(Reply{.kind = Reply::Kind::success, .payloads = table}));
    if (table.size() * static_cast<size_t>(registry_.size()) > most_bytes_sent_directly) {
        // A busy relay takes two places, and as many again stay free for the clients that retry.
        distributor_.emplace(table, success, std::max<size_t>(capacity_ / 4, 1));
    }
    decide(success, 10s);
}

// Relays stay for as long as a client that was asked to retry may take to come back.
void BootstrapServer::distribute(const Poller& poller) {
    if (distributor_->serve(poller)) progress_ = Clock::now();
    if (all_told() || Clock::now() - progress_ >= 2 * retry_interval(largest_size_)) distributor_->dismiss_relays();
}

// Ranks that are still starting would wait for a server that is gone, so it stays a little to tell them. A mismatch
// shows as soon as two ranks have come, when the others are seldom far behind.
void BootstrapServer::fail(const Error& error) {
    const Duration linger = error.status() == COMM_ERR_MISMATCH ? 2s : 300ms;
    const Reply failure{.kind = Reply::Kind::failure, .status = error.status(), .text = error.what()};
    decide(Connection::share(encode(failure)), linger);
}

void BootstrapServer::fail_with_owner(comm_status_t status, const Error& cause) {
    fail({status, "{}, where the ranks meet, failed in init: {}", owner_, cause.what()});
}

void BootstrapServer::decide(Connection::Shared result, Duration linger) {
    if (result_) return;
    result_ = std::move(result);
    linger_ = linger + 2 * retry_interval(largest_size_);
    progress_ = Clock::now();
    // Last comes a rank in this process, which may exit as soon as it hears of a failure.
    const std::string here = this_process();
    for (const bool local : {false, true}) {
        for (Client& client : clients_) {
            if (!client.closing && (client.hello.process == here) == local) send_result(client);
        }
    }
}

void BootstrapServer::send_result(Client& client) {
    told_.insert(client.hello.rank);
    client.closing = true;
    if (distributor_) {
        distributor_->add(std::exchange(client.connection, {}), client.hello.process == this_process());
    } else {
        client.connection.send(result_);
    }
    progress_ = Clock::now();
}

bool BootstrapServer::finished() const {
    if (!result_) return false;
    return (all_told() && identified() == 0) || Clock::now() - progress_ >= linger_;
}

}  // namespace comm::bootstrap
