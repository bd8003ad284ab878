#include "lib/transport/rdma/channel.hpp"

namespace comm::rdma {

using Need = Receiver::Need;

constexpr Duration ping_interval = 250ms;

Channel::Channel(Worker& worker, RegistrationCache& cache, Flusher& flusher, std::shared_ptr<Connection> connection,
                 const Pairing& pairing)
    : Client(pairing.waker),
      Link({.stream = *this, .zero_copy = this, .resumable = this}),
      worker_(worker),
      cache_(cache),
      connection_(std::move(connection)),
      key_(pairing.key),
      outbox_(worker, *connection_, key_, *this),
      sender_(worker, *connection_, outbox_, *this),
      receiver_(worker, *connection_, outbox_, flusher) {
    worker_.attach(key_, *this);
}

Channel::~Channel() {
    const Worker::Lock lock = worker_.lock();
    close();
    receiver_.clear();
    connection_.reset();
}

void Channel::arm(Interest interest, Poller& poller) {
    const Worker::Lock lock = worker_.lock();
    if (!closed_) worker_.arm(*this, interest, poller);
}

void Channel::disarm() {
    const Worker::Lock lock = worker_.lock();
    worker_.disarm(*this);
}

// Polls only for a step that cannot go on, which keeps completions off the path of a small send. A step is never
// refused without a poll, so that a caller who then sleeps has missed nothing.
template <class Step>
bool Channel::attempt(Step step) {
    if (step()) return true;
    worker_.poll();
    if (step()) return true;
    throw_if_failed();
    return false;
}

// Not before the connection has been stopped, since until then more may arrive.
void Channel::throw_if_failed() const {
    if (fault_) std::rethrow_exception(fault_);
    if (!connection_->stopped || closed_) return;
    const Error& error = *connection_->failure;
    throw Error(Resumable::is_failure(error) ? error.status() : COMM_ERR_PEER_LOST, "{}", error.what());
}

// Sending

size_t Channel::send(Bytes head, Bytes body, Region* region) {
    Sender::Body described{body, true};
    if (region != nullptr && !body.empty()) {
        described.keys = cache_.find(*region, body, *connection_, Rights::source);
    }
    if (is_on_gpu(region) && !body.empty()) {
        const Worker::Lock lock = worker_.lock();
        if (!connection_->failure && (described.keys.rails & connection_->hopeful_rails()) == 0) {
            throw Error(COMM_ERR_SYSTEM, "none of the rails that are left reaches the GPU");
        }
    }
    const size_t accepted = send_any(head, described);
    if (accepted > head.size()) ticket_ = sender_.sent();
    return accepted;
}

size_t Channel::send_any(Bytes head, const Sender::Body& body) {
    const Worker::Lock lock = worker_.lock();
    size_t accepted = 0;
    attempt([&] { return (accepted = sender_.send(head, body)) > 0; });
    return accepted;
}

uint64_t Channel::kept_by_peer() {
    const Worker::Lock lock = worker_.lock();
    worker_.poll();
    if (fault_) std::rethrow_exception(fault_);
    return sender_.kept_by_peer();
}

bool Channel::acknowledged() {
    const Worker::Lock lock = worker_.lock();
    return attempt([&] { return outbox_.delivered() && !receiver_.owes_reply(); });
}

// Receiving

// Registering may take long, and other channels must not wait for it.
void Channel::grant(Worker::Lock& lock, Need need) {
    if (receiver_.may_grant()) {
        lock.unlock();
        receiver_.register_ahead(cache_);
        lock.lock();
    }
    if (closed_) return;
    if (receiver_.may_grant() || need == Need::at_once) receiver_.grant(need);
    if (!receiver_.reply()) worker_.defer_reply(*this);
}

void Channel::await(Worker::Lock& lock, MutableBytes into, Region* region) {
    if (receiver_.await(into, region)) return grant(lock, Need::at_once);
    if (receiver_.may_grant()) grant(lock, Need::soon);
}

void Channel::expect(const Expectation& expectation) {
    Worker::Lock lock = worker_.lock();
    if (closed_) return;
    receiver_.expect(expectation);
    grant(lock, Need::later);
}

Bytes Channel::peek(size_t /*least*/, size_t /*wanted*/) {
    Worker::Lock lock = worker_.lock();
    Bytes arrived;
    if (!attempt([&] { return !(arrived = receiver_.peek()).empty(); })) await(lock, {}, nullptr);
    return arrived;
}

void Channel::consume(size_t bytes) {
    Worker::Lock lock = worker_.lock();
    receiver_.consume(bytes);
    grant(lock, Need::soon);
}

// The caller may have seen its request on an earlier path, and this one's may have no rail in common with the GPU.
size_t Channel::receive(MutableBytes into, Region& region) {
    if (is_on_gpu(&region) && look_ahead(region) != Ahead::request) return 0;
    return receive_any(into, &region);
}

size_t Channel::receive_any(MutableBytes into, Region* region) {
    Worker::Lock lock = worker_.lock();
    size_t bytes = 0;
    Bytes arrived;
    const bool any = attempt([&] {
        bytes = receiver_.take_in_place(into);
        if (bytes == 0 && !is_on_gpu(region)) arrived = receiver_.peek();
        return bytes > 0 || !arrived.empty();
    });
    if (!any) {
        await(lock, into, region);
        return 0;
    }
    if (bytes == 0) {
        bytes = std::min(arrived.size(), into.size());
        lock.unlock();
        copy_bytes(into, arrived.first(bytes));
        lock.lock();
        counters().copied.add(bytes);
        receiver_.consume(bytes);
    }
    grant(lock, Need::soon);
    return bytes;
}

RailMask Channel::reaching(Region& region) {
    const RailMask rails = cache_.find(region, region.bytes(), *connection_, Rights::target).rails;
    const Worker::Lock lock = worker_.lock();
    return connection_->failure ? rails : rails & connection_->hopeful_rails();
}

Ahead Channel::look_ahead(Region& region) {
    const RailMask rails = reaching(region);
    const Worker::Lock lock = worker_.lock();
    Ahead ahead = Ahead::nothing;
    attempt([&] { return (ahead = receiver_.look_ahead(rails)) != Ahead::nothing; });
    return ahead;
}

// On any thread that polls

void Channel::on_message(const Header& header, Bytes payload, Buffer cell) noexcept {
    if (fault_) return;
    try {
        sender_.on_receipt(header.received, header.credit);
        if (static_cast<Kind>(header.kind) == Kind::grants) return sender_.on_grants(payload);
        receiver_.on_message(header, payload, std::move(cell));
        if (receiver_.owes_reply()) worker_.defer_reply(*this);
    } catch (...) {
        fault_ = std::current_exception();
    }
}

bool Channel::reply() noexcept {
    try {
        return receiver_.reply();
    } catch (...) {
        fault_ = std::current_exception();
        return true;
    }
}

// Failing

// A queue pair that is put in error tells only the next request that is posted to it.
void Channel::check() {
    const Worker::Lock lock = worker_.lock();
    if (const auto now = Stopwatch::now(); now - connection_->last_ping >= ping_interval) {
        connection_->last_ping = now;
        worker_.probe(*connection_);
    }
    worker_.poll();
    if (!fault_) throw_if_failed();
}

// A card cannot forget one grant or one write, so the whole connection goes. The other channels replay on the next.
void Channel::close() noexcept {
    if (std::exchange(closed_, true)) return;
    if (receiver_.has_open_grants() || sender_.reads_in_place()) {
        if_memory_allows([this] {
            worker_.fail(*connection_, Error::literal(COMM_ERR_ABORTED, "another link revoked its grants"));
        });
    }
    if (connection_->failure) worker_.stop(*connection_);
    worker_.detach(key_, *this);
}

uint64_t Channel::seal() {
    const Worker::Lock lock = worker_.lock();
    close();
    return receiver_.seal();
}

void Channel::revoke() noexcept {
    const Worker::Lock lock = worker_.lock();
    close();
    receiver_.clear();
}

}  // namespace comm::rdma
