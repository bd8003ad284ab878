#include "lib/transport/resumable_link.hpp"

#include <algorithm>

namespace comm {
namespace {

Error gpu_data_stranded() {
    return {COMM_ERR_PEER_LOST, "its RDMA rails failed while they read from the GPU, which no other transport can"};
}

// Null unless the path reads large bodies in place until the peer has them.
ZeroCopy* direct_part(const Link& path) { return path.resumable() != nullptr ? path.zero_copy() : nullptr; }

}  // namespace

ResumableLink::ResumableLink(std::unique_ptr<Link> path, std::function<void()> on_failure)
    : Link({.stream = *this, .zero_copy = this}), on_failure_(std::move(on_failure)) {
    path->count_in(counters());
    paths_.push_back({std::move(path)});
}

ZeroCopy* ResumableLink::direct() const { return direct_part(path()); }

// Runs a step on a path. One that meets the path's failure gets nothing done.
template <class Step>
auto ResumableLink::attempt(Step step) {
    try {
        return step();
    } catch (const Error& error) {
        if (!Resumable::is_failure(error) || path().resumable() == nullptr) throw;
        if (!failure_) {
            failure_ = error;
            suspended_ = true;
            on_failure_();
        }
        return decltype(step())();
    }
}

void ResumableLink::note_no_progress() const {
    if (final_ && failure_) throw Error(COMM_ERR_PEER_LOST, "{}", failure_->what());
}

void ResumableLink::arm(Interest interest, Poller& poller) {
    const std::scoped_lock lock(mutex_);
    interest.departure |= written_ < unacknowledged_.end();
    if (!suspended_) attempt([&] { path().arm(interest, poller); });
}

void ResumableLink::disarm() {
    const std::scoped_lock lock(mutex_);
    attempt([&] { path().disarm(); });
}

// Sending

size_t ResumableLink::send(Bytes head, Bytes body) {
    const std::scoped_lock lock(mutex_);
    return send_any(head, body, nullptr, false);
}

size_t ResumableLink::send(Bytes head, Bytes body, Region* region) {
    const std::scoped_lock lock(mutex_);
    const bool in_place = body.size() >= smallest_direct || body_unfinished_ || is_on_gpu(region);
    const size_t accepted = send_any(head, body, region, in_place);
    body_unfinished_ = in_place && accepted < head.size() + body.size();
    return accepted;
}

size_t ResumableLink::send_any(Bytes head, Bytes body, Region* region, bool in_place) {
    const size_t accepted = can_send() ? write(head, {body, in_place, region}) : 0;
    if (accepted == 0) {
        note_no_progress();
        return 0;
    }
    if (!in_place && written_ >= next_trim_) trim();
    const size_t of_head = std::min(accepted, head.size());
    unacknowledged_.copy(head.first(of_head), trim_interval());
    body = body.first(accepted - of_head);
    if (in_place && !body.empty()) {
        unacknowledged_.hold(body, region);
        ticket_ = written_;
    } else {
        unacknowledged_.copy(body, trim_interval());
    }
    return accepted;
}

size_t ResumableLink::write(Bytes head, const ReplayBuffer::Run& body) {
    ZeroCopy* const zero_copy = body.in_place ? direct() : nullptr;
    if (zero_copy == nullptr && is_on_gpu(body.region)) throw gpu_data_stranded();
    const size_t accepted = attempt([&] {
        return zero_copy != nullptr ? zero_copy->send(head, body.bytes, body.region)
                                    : path().stream().send(head, body.bytes);
    });
    written_ += accepted;
    return accepted;
}

// New bytes must wait for the replay, which this moves on.
bool ResumableLink::can_send() {
    while (!suspended_ && written_ < unacknowledged_.end()) {
        ReplayBuffer::Run run = unacknowledged_.from(written_);
        // A copy may be of messages that must not wait for their receiver.
        if (!run.in_place) run.bytes = run.bytes.first(std::min(run.bytes.size(), smallest_direct / 2));
        if (write({}, run) == 0) return false;
    }
    return !suspended_;
}

void ResumableLink::trim() {
    Resumable* const resumable = path().resumable();
    unacknowledged_.trim(resumable == nullptr ? written_ : paths_.back().sent_before + attempt([&] {
                                                               return resumable->kept_by_peer();
                                                           }));
    next_trim_ = written_ + trim_interval();
}

Ticket ResumableLink::ticket() {
    const std::scoped_lock lock(mutex_);
    return ticket_;
}

bool ResumableLink::completed(Ticket ticket) {
    const std::scoped_lock lock(mutex_);
    if (!unacknowledged_.refers_below(ticket)) return true;
    can_send();
    // A socket goes on acknowledging bytes that come too late for the peer's seal.
    if (direct() != nullptr || !suspended_) trim();
    // It also tells of no acknowledgement, and may delay the last for 40 ms, so what it lacks is copied.
    if (direct() == nullptr) unacknowledged_.copy_held();
    if (!unacknowledged_.refers_below(ticket)) return true;
    note_no_progress();
    return false;
}

bool ResumableLink::acknowledged() {
    {
        const std::scoped_lock lock(mutex_);
        if (can_send() && attempt([&] { return path().stream().acknowledged(); })) return true;
        note_no_progress();
    }
    check();
    return false;
}

Backlog ResumableLink::backlog() {
    const std::scoped_lock lock(mutex_);
    if (suspended_ || written_ < unacknowledged_.end()) return Backlog::moving;
    if (attempt([&] { return path().stream().acknowledged(); })) return Backlog::none;
    return path().resumable() != nullptr && path().resumable()->peer_is_full() ? Backlog::refused : Backlog::moving;
}

// Receiving

// The path that the next bytes come from.
Link& ResumableLink::source() {
    while (paths_.size() > 1 && paths_.front().received_end == taken_) paths_.pop_front();
    while (!expectations_.empty() && expectations_.front().end() <= taken_) expectations_.pop_front();
    // Only the link's user may do this, since it can register memory.
    if (!std::exchange(path_knows_expectations_, true)) {
        for (const Expectation& expectation : expectations_) attempt([&] { pass_on(expectation); });
    }
    if (written_ < unacknowledged_.end()) can_send();
    return *paths_.front().link;
}

Bytes ResumableLink::peek_source(size_t wanted) {
    Link& from = source();
    const Bytes arrived = attempt([&] { return from.stream().peek(1, wanted); });
    if (arrived.empty()) note_no_progress();
    return arrived;
}

Bytes ResumableLink::peek(size_t least, size_t wanted) {
    const std::scoped_lock lock(mutex_);
    while (joint_size_ < least) {
        const Bytes arrived = peek_source(wanted);
        if (arrived.empty() || (joint_size_ == 0 && arrived.size() >= least)) return arrived;
        const Bytes part = arrived.first(std::min(arrived.size(), least - joint_size_));
        copy_bytes(MutableBytes(joint_).subspan(joint_size_), part);
        joint_size_ += part.size();
        paths_.front().link->stream().consume(part.size());
        taken_ += part.size();
    }
    return Bytes(joint_).first(joint_size_);
}

void ResumableLink::consume(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (joint_size_ > 0) {
        joint_size_ -= bytes;
        std::memmove(joint_.data(), std::span(joint_).subspan(bytes).data(), joint_size_);
        return;
    }
    paths_.front().link->stream().consume(bytes);
    taken_ += bytes;
}

size_t ResumableLink::receive_any(MutableBytes into, Region* region) {
    std::unique_lock lock(mutex_);
    if (joint_size_ > 0) {
        lock.unlock();
        return receive_by_copy(into);
    }
    Link& from = source();
    const bool by_card = direct_part(from) != nullptr;
    if (!by_card && is_on_gpu(region)) return 0;
    const size_t bytes = attempt([&] { return from.receive_into(by_card ? region : nullptr, into); });
    if (bytes == 0) note_no_progress();
    taken_ += bytes;
    return bytes;
}

uint64_t ResumableLink::consumed() {
    const std::scoped_lock lock(mutex_);
    return taken_ - joint_size_;
}

void ResumableLink::expect(const Expectation& expectation) {
    const std::scoped_lock lock(mutex_);
    source();
    expectations_.push_back(expectation);
    if (!suspended_) attempt([&] { pass_on(expectation); });
}

void ResumableLink::pass_on(Expectation expectation) const {
    const uint64_t before = paths_.back().received_before;
    if (direct() == nullptr || expectation.end() <= before) return;
    if (expectation.offset < before) expectation.drop_front(before - expectation.offset);
    expectation.offset -= before;
    direct()->expect(expectation);
}

bool ResumableLink::reaches(Region& region) {
    const std::scoped_lock lock(mutex_);
    return direct() != nullptr && direct()->reaches(region);
}

Ahead ResumableLink::look_ahead(Region& region) {
    const std::scoped_lock lock(mutex_);
    Link& from = source();
    if (joint_size_ > 0 || direct_part(from) == nullptr) return Ahead::bytes;
    const Ahead ahead = attempt([&] { return from.zero_copy()->look_ahead(region); });
    if (ahead == Ahead::nothing) note_no_progress();
    return ahead;
}

void ResumableLink::revoke() noexcept {
    const std::scoped_lock lock(mutex_);
    for (const Path& one : paths_) one.link->halt();
    unacknowledged_.trim(written_ = unacknowledged_.end());
    expectations_.clear();
    suspended_ = true;
}

// Changing the path

void ResumableLink::check() {
    const std::scoped_lock lock(mutex_);
    if (Resumable* const resumable = path().resumable(); resumable != nullptr && !suspended_) {
        attempt([&] { resumable->check(); });
    }
}

std::optional<Error> ResumableLink::failure() {
    const std::scoped_lock lock(mutex_);
    return failure_;
}

void ResumableLink::suspend(std::optional<Error> cause) {
    const std::scoped_lock lock(mutex_);
    suspended_ = true;
    if (!failure_) failure_ = std::move(cause);
}

uint64_t ResumableLink::seal() {
    const std::scoped_lock lock(mutex_);
    Path& last = paths_.back();
    if (!last.received_end) last.received_end = last.received_before + path().resumable()->seal();
    return *last.received_end;
}

void ResumableLink::resume(std::unique_ptr<Link> path, uint64_t peer_has) {
    const uint64_t received = seal();
    const std::scoped_lock lock(mutex_);
    if (peer_has < unacknowledged_.begin() || peer_has > written_) {
        throw Error(COMM_ERR_SYSTEM, "a peer has {} bytes of a link on which it acknowledged {} and was sent {}",
                    peer_has, unacknowledged_.begin(), written_);
    }
    unacknowledged_.trim(peer_has);
    if (direct_part(*path) == nullptr && unacknowledged_.refers_to_gpu()) throw gpu_data_stranded();
    const bool fruitless = failure_ && failure_->status() == COMM_ERR_PEER_LOST && peer_has < written_ &&
                           peer_has == paths_.back().sent_before;
    fruitless_paths_ = fruitless ? fruitless_paths_ + 1 : 0;
    written_ = peer_has;
    if (taken_ == received) paths_.clear();
    path->count_in(counters());
    paths_.push_back({std::move(path), peer_has, received});
    suspended_ = false;
    failure_.reset();
    path_knows_expectations_ = false;
}

bool ResumableLink::replay() {
    const std::scoped_lock lock(mutex_);
    return can_send();
}

void ResumableLink::make_final() {
    const std::scoped_lock lock(mutex_);
    final_ = true;
    if (suspended_ && !failure_) failure_ = Error(COMM_ERR_PEER_LOST, "the peer has left");
}

int ResumableLink::fruitless_paths() {
    const std::scoped_lock lock(mutex_);
    return fruitless_paths_;
}

}  // namespace comm
