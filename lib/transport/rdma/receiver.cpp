#include "lib/transport/rdma/receiver.hpp"

#include <algorithm>

namespace comm::rdma {
namespace {

// A channel is granted frames in batches, whenever half of its allowance is free.
constexpr size_t frames_per_rail = 64;
// What it gets while its user announces a call, so that every peer has some before any has many.
constexpr size_t first_frames = 4;
// How far ahead of the reader a buffer is registered for its call.
constexpr size_t registration_window = 2 * RegistrationCache::piece_bytes;
// Bytes on a GPU are handed over a whole grant at a time, so a grant must be short enough to show progress, and must
// end between elements.
constexpr size_t longest_on_gpu = 8 * mib;
constexpr size_t gpu_grain = 16;

}  // namespace

// Reading

Bytes Receiver::peek() const { return consumed_ < landed_ && !next_is_on_gpu() ? segments_.front().bytes : Bytes{}; }

void Receiver::consume(size_t bytes) {
    consumed_ += bytes;
    for (; !segments_.empty() && segments_.front().end() <= consumed_; segments_.pop_front()) {
        outbox_.receipt.credit += segments_.front().cost;
        unread_cost_ -= segments_.front().cost;
    }
    if (!segments_.empty() && segments_.front().offset < consumed_) {
        Segment& open = segments_.front();
        open.bytes = open.bytes.subspan(consumed_ - std::exchange(open.offset, consumed_));
    }
    if (targets_.empty()) return;
    for (; !targets_.empty() && targets_.front().end() <= consumed_; targets_.pop_front()) {
        if (targets_.front().frame) --frames_;
    }
    acknowledge();
    count_frame_use();
}

size_t Receiver::take_in_place(MutableBytes into) {
    if (consumed_ == landed_ || segments_.front().bytes.data() != into.data()) return 0;
    uint64_t end = segments_.front().end();
    if (next_is_on_gpu()) {
        end = targets_.front().end();
        if (landed_ < end || !flusher_.flush(connection_, into.data(), gpu_keys_, flush_)) return 0;
    }
    const size_t bytes = std::min<uint64_t>(end - consumed_, into.size());
    consume(bytes);
    return bytes;
}

Ahead Receiver::look_ahead(RailMask reaching) const {
    if (next_is_on_gpu()) return Ahead::request;
    if (consumed_ < landed_ || !targets_.empty() || !expected_.empty()) return Ahead::bytes;
    if (!requested()) return Ahead::nothing;
    return (reaching & request_.rails) != 0 && request_.end - consumed_ >= gpu_grain ? Ahead::request : Ahead::bytes;
}

// Granting

void Receiver::expect(const Expectation& expectation) { expected_.push_back({expectation, {}}); }

bool Receiver::await(MutableBytes into, Region* region) {
    if (consumed_ < landed_ || !requested() || next_is_granted()) return false;
    if (!targets_.empty() || !expected_.empty()) return true;
    size_t bytes = request_.end - consumed_;
    if (is_on_gpu(region))
        bytes = bytes < into.size() ? std::min(bytes, longest_on_gpu) / gpu_grain * gpu_grain
                                    : std::min(into.size(), longest_on_gpu);
    if (region != nullptr) bytes = std::min(bytes, into.size());
    expect({consumed_, bytes, region != nullptr ? into.data() : nullptr, region});
    return true;
}

// Cuts the expectations where their registrations end. One that has none will go through frames.
void Receiver::register_ahead(RegistrationCache& cache) {
    for (auto next = expected_.begin(); next != expected_.end(); ++next) {
        if (next->into == nullptr || next->keys) continue;
        if (next->region->transient() && next->offset >= consumed_ + registration_window) return;
        const Keys keys = cache.find(*next->region, {next->into, next->bytes}, connection_, Rights::target);
        if (keys.rails == 0) {
            if (is_on_gpu(next->region)) throw Error(COMM_ERR_SYSTEM, "no rail reaches a buffer on the GPU");
            next->into = nullptr;
            continue;
        }
        if (keys.bytes < next->bytes) {
            Expected rest = *next;
            rest.drop_front(keys.bytes);
            next = std::prev(expected_.insert(std::next(next), rest));
            next->bytes = keys.bytes;
        }
        next->keys = keys;
    }
}

// Channels share the frames evenly, and leave some for sending, which gives them back without the peers' help.
size_t Receiver::frame_allowance(Need need) const {
    const BufferPool& frames = worker_.pools().frames;
    const size_t share = std::max<size_t>(frames.count() / 4 * 3 / std::max<size_t>(worker_.frame_users, 1), 1);
    const size_t most =
        std::min(share, need == Need::later ? first_frames : frames_per_rail * connection_.rails.size());
    return frames_ <= most / 2 ? most : 0;
}

void Receiver::grant(Need need) {
    if (connection_.failure) return;
    count_frame_use();
    const size_t allowance = frame_allowance(need);
    while (!expected_.empty()) {
        Expected& next = expected_.front();
        const uint64_t covered = std::max(granted_until_, landed_);
        if (next.offset < covered) next.drop_front(std::min<uint64_t>(covered - next.offset, next.bytes));
        if (next.bytes == 0) {
            expected_.pop_front();
        } else if (next.keys) {
            grant_in_place(next, std::min(next.bytes, longest_range));
        } else if (next.into == nullptr && frames_ < allowance && worker_.pools().frames.plentiful()) {
            grant_frame(next.offset, std::min(next.bytes, frame_bytes));
        } else {
            break;
        }
    }
    if (need == Need::at_once && consumed_ == landed_ && requested() && !next_is_granted()) grant_eagerly();
    count_frame_use();
}

void Receiver::grant_in_place(const Expected& expected, size_t bytes) {
    const Keys& keys = *expected.keys;
    const bool on_gpu = is_on_gpu(expected.region);
    if (on_gpu) {
        gpu_keys_ = keys;
        flush_ = {};
    }
    targets_.push_back({expected.offset, bytes, expected.into, {}, on_gpu});
    unsent_.push_back(
        {expected.offset, address_of(expected.into), static_cast<uint32_t>(bytes), keys.rails, keys.remote});
    granted_until_ = expected.offset + bytes;
}

void Receiver::grant_frame(uint64_t offset, size_t bytes) {
    Buffer frame = worker_.pools().frames.take();
    std::byte* const memory = frame.get();
    Grant made{offset, address_of(memory), static_cast<uint32_t>(bytes), connection_.all_rails(), {}};
    for (size_t rail = 0; rail < connection_.rails.size(); ++rail)
        made.keys[rail] = connection_.rails[rail].queues->pools().rkey;
    targets_.push_back({offset, bytes, memory, std::move(frame)});
    ++frames_;
    unsent_.push_back(made);
    granted_until_ = offset + bytes;
}

// Eager messages need no frame, so a channel moves on even if others hold them all.
void Receiver::grant_eagerly() {
    uint64_t end = std::min<uint64_t>(request_.end, consumed_ + eager_window);
    if (!targets_.empty()) end = std::min(end, targets_.front().offset);
    targets_.push_front({consumed_, end - consumed_});
    unsent_.push_back({consumed_, 0, static_cast<uint32_t>(end - consumed_), 0, {}});
    granted_until_ = std::max(granted_until_, end);
}

void Receiver::count_frame_use() {
    const bool uses = frames_ > 0 || (!expected_.empty() && expected_.front().into == nullptr);
    if (uses != std::exchange(uses_frames_, uses)) uses ? ++worker_.frame_users : --worker_.frame_users;
}

// Landing

void Receiver::on_message(const Header& header, Bytes payload, Buffer cell) {
    uint64_t end = header.offset;
    if (static_cast<Kind>(header.kind) == Kind::eager) {
        end += payload.size();
        if (!payload.empty()) {
            Segment segment{header.offset, payload, eager_cost(payload.size()), std::move(cell)};
            if (!segment.cell) segment.bytes = segment.copy = Message(payload.begin(), payload.end());
            land(std::move(segment));
        }
        if (header.length > 0 && end + header.length > request_.end) {
            request_ = {end, end + header.length, static_cast<RailMask>(header.rails)};
        }
    } else {
        auto target = std::ranges::upper_bound(targets_, end, {}, &Target::end);
        for (const uint64_t last = end + header.length; end < last; ++target) {
            if (target == targets_.end() || target->offset > end || target->memory == nullptr) {
                throw Error(COMM_ERR_SYSTEM, "a peer wrote bytes that it was not granted");
            }
            const Bytes granted(target->memory, target->bytes);
            const Bytes written =
                granted.first(std::min(last, target->end()) - target->offset).subspan(end - target->offset);
            land({end, written});
            end += written.size();
        }
    }
    if (header.wants_ack != 0) ack_wanted_until_ = std::max(ack_wanted_until_, end);
}

void Receiver::land(Segment segment) {
    auto place = segments_.end();
    while (place != segments_.begin() && std::prev(place)->offset > segment.offset) --place;
    const uint64_t before = place == segments_.begin() ? consumed_ : std::prev(place)->end();
    unread_cost_ += segment.cost;
    if (segment.offset < before || (place != segments_.end() && segment.end() > place->offset) ||
        unread_cost_ > eager_window + eager_cost(longest_payload)) {
        throw Error(COMM_ERR_SYSTEM, "a peer sent bytes twice, or more than it may");
    }
    for (place = segments_.insert(place, std::move(segment)); place != segments_.end() && place->offset == landed_;
         ++place) {
        landed_ = place->end();
    }
    acknowledge();
}

// Bytes on a GPU count only once they have been flushed. Until then the peer must be ready to send them again.
void Receiver::acknowledge() {
    if (!next_is_on_gpu()) outbox_.receipt.received = landed_;
}

bool Receiver::owes_reply() const {
    const Outbox::Receipt& now = outbox_.receipt;
    const Outbox::Receipt& told = outbox_.told();
    return !unsent_.empty() || now.credit - told.credit >= eager_window / 4 ||
           (told.received < ack_wanted_until_ && told.received < now.received);
}

bool Receiver::reply() {
    while (owes_reply() && !connection_.failure) {
        const auto grants = std::span(unsent_).first(std::min(unsent_.size(), longest_payload / sizeof(Grant)));
        Connection::Pair* const pair = outbox_.choose(Worker::Traffic::reply, grants.size_bytes());
        if (pair == nullptr) return false;
        Header header{};
        header.kind = static_cast<uint8_t>(Kind::grants);
        Chain chain;
        outbox_.post(*pair, chain, header, std::as_bytes(grants));
        unsent_.erase(unsent_.begin(), unsent_.begin() + std::ssize(grants));
    }
    return true;
}

// Ending

bool Receiver::has_open_grants() const {
    return std::ranges::any_of(targets_,
                               [this](const Target& one) { return one.memory != nullptr && one.end() > landed_; });
}

uint64_t Receiver::seal() noexcept {
    landed_ = outbox_.receipt.received;
    while (!segments_.empty() && segments_.back().offset >= landed_) segments_.pop_back();
    for (; !targets_.empty() && targets_.back().offset >= landed_; targets_.pop_back()) {
        if (targets_.back().frame) --frames_;
    }
    expected_.clear();
    unsent_.clear();
    request_ = {};
    count_frame_use();
    return landed_;
}

void Receiver::clear() noexcept {
    outbox_.receipt.received = consumed_;
    seal();
    targets_.clear();
    frames_ = 0;
    flush_ = {};
    count_frame_use();
}

}  // namespace comm::rdma
