#include "lib/join/listener.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <map>

#include "lib/base/parse.hpp"
#include "lib/base/per_process.hpp"
#include "lib/base/system.hpp"
#include "lib/net/interfaces.hpp"
#include "lib/net/socket.hpp"

namespace comm::join {
namespace {

constexpr size_t most_unidentified = 256;
constexpr Duration time_to_identify = 100ms;  // while that many wait
constexpr Duration pause_after_failure = 100ms;
constexpr size_t most_agreements_kept = 4096;

struct OpenListeners {
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<Listener>> by_path;
};

// The program may change its folder later, and a rename must replace the file and not a link to it.
std::string resolved(const std::string& path) {
    std::error_code error;
    std::filesystem::path whole = std::filesystem::absolute(path, error);
    if (!error) whole = std::filesystem::weakly_canonical(whole, error);
    if (error) throw Error(COMM_ERR_ARGUMENT, "COMM_JOB_FILE is '{}': {}", printable(path), error.message());
    return whole;
}

// All that it can say meanwhile is a late answer.
bool has_left(Newcomer& newcomer) {
    try {
        newcomer.connection.receive(Notice::longest);
        return false;
    } catch (const Error&) {
        return true;
    }
}

}  // namespace

std::shared_ptr<Listener> Listener::open(const Settings& settings, const Log& log) {
    if (settings.job_file.empty()) return nullptr;
    const std::string path = resolved(settings.job_file);
    auto& listeners = per_process<OpenListeners>();
    const std::scoped_lock lock(listeners.mutex);
    std::erase_if(listeners.by_path, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Listener>& known = listeners.by_path[path];
    std::shared_ptr<Listener> listener = known.lock();
    if (!listener) known = listener = std::make_shared<Listener>(path, settings, log);
    return listener;
}

Listener::Listener(std::string path, const Settings& settings, Log log)
    : path_(std::move(path)),
      log_(std::move(log)),
      keep_alive_(settings.keep_alive),
      acceptor_(listen_in(settings.port_range), time_to_identify,
                Connection::share(member_hello(network_identity(), static_cast<uint32_t>(getpid())))),
      port_(port_of(acceptor_.listener())),
      thread_(start_thread("comm-join", [this] { run(); })) {}

Listener::~Listener() {
    {
        const std::scoped_lock lock(mutex_);
        stopping_ = true;
    }
    doorbell_.ring();
    thread_.join();
}

bool Listener::accept_token(uint64_t token) {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::count(tokens_, token) == 0) tokens_.push_back(token);
    return token == tokens_.front();
}

void Listener::note(const Agreement& agreement) {
    const std::scoped_lock lock(mutex_);
    agreements_.push_back(agreement);
    if (agreements_.size() > most_agreements_kept) agreements_.pop_front();
}

// The library raises the soft limit as it needs.
size_t Listener::most_waiting() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return std::min<size_t>(limit.rlim_max / 2, COMM_MAX_RANKS);
}

size_t Listener::waiting() {
    const std::scoped_lock lock(mutex_);
    return waiting_.size();
}

std::list<Newcomer> Listener::take(size_t least, size_t most, Time deadline) {
    std::unique_lock lock(mutex_);
    std::list<Newcomer> taken;
    if (!wait_until(arrived_, lock, deadline, [&] { return waiting_.size() >= least; })) return taken;
    while (taken.size() < most && !waiting_.empty()) taken.splice(taken.end(), waiting_, waiting_.begin());
    doorbell_.ring();
    return taken;
}

void Listener::give_back(std::list<Newcomer> newcomers) noexcept {
    const std::scoped_lock lock(mutex_);
    waiting_.splice(waiting_.begin(), newcomers);
    doorbell_.ring();
    arrived_.notify_all();
}

void Listener::run() {
    std::unique_lock lock(mutex_);
    for (Poller poller; !stopping_; poller.reset()) {
        try {
            poller.watch(doorbell_.descriptor(), POLLIN);
            acceptor_.watch(poller, most_unidentified);
            for (const Newcomer& newcomer : waiting_) newcomer.connection.watch(poller);
            lock.unlock();
            poller.wait();
            lock.lock();
            if (poller.ready(doorbell_.descriptor())) doorbell_.clear();
            std::erase_if(waiting_, [&](Newcomer& one) { return one.connection.ready(poller) && has_left(one); });
            acceptor_.serve(poller, [this](Connection& connection) { return read_hello(connection); });
        } catch (...) {
            // A lack of memory or descriptors may pass, and a newcomer whose connection was closed dials again.
            if (lock) lock.unlock();
            std::this_thread::sleep_for(pause_after_failure);
            lock.lock();
        }
    }
}

bool Listener::read_hello(Connection& connection) {
    try {
        const std::optional<Message> message = connection.receive(Hello::longest);
        if (!message) return false;
        Hello hello = Hello::decode(*message);
        if (const std::optional<Error> fault = fault_of(hello)) {
            log_(LogLevel::info, "refused a newcomer ({}): {}", hello.process, fault->what());
            connection.send_last(encode_refusal(*fault));
            return true;
        }
        if (hello.agreement) {
            const auto differs = [theirs = *hello.agreement](const Agreement& own) {
                return own.communicator == theirs.communicator && own.survivors != theirs.survivors;
            };
            if (std::ranges::any_of(agreements_, differs)) connection.send_last(Notice{Notice::Kind::dissent}.encode());
            return true;
        }
        keep_alive(connection.socket(), keep_alive_);
        connection.send(Notice{Notice::Kind::registered}.encode());
        log_(LogLevel::info, "a newcomer ({}) waits to join", hello.process);
        waiting_.push_back({std::move(connection), std::move(hello.process)});
        arrived_.notify_all();
    } catch (const Error& error) {
        if (error.status() != COMM_ERR_PEER_LOST) log_(LogLevel::info, "refused a connection: {}", error.what());
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): its hello is lost, so it must dial again
    }
    return true;
}

std::optional<Error> Listener::fault_of(const Hello& hello) const {
    if (std::ranges::count(tokens_, hello.token) == 0)
        return Error(COMM_ERR_ARGUMENT, "its token is wrong, so its job file is another job's or has been changed");
    if (hello.version != wire_version) {
        return Error(COMM_ERR_MISMATCH, "it speaks wire version {} and the job {}: use one libcomm on all hosts",
                     hello.version, wire_version);
    }
    if (hello.agreement || waiting_.size() < most_waiting()) return {};
    return Error(COMM_ERR_SYSTEM, "{} newcomers wait already, which take half of its descriptors (see ulimit -n)",
                 waiting_.size());
}

}  // namespace comm::join
