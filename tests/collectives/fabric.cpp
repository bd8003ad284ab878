#include "tests/collectives/fabric.hpp"

#include <algorithm>
#include <deque>
#include <list>
#include <memory>
#include <random>

#include "lib/collective/host_processor.hpp"
#include "lib/collective/segment_executor.hpp"

namespace fabric {
namespace {

// Something that will happen, at a time of the agenda's choosing.
class Event {
public:
    virtual void happen() = 0;
    bool pending = false;

protected:
    ~Event() = default;
};

class Agenda {
public:
    explicit Agenda(const Conditions& conditions) : conditions_(conditions), random_(conditions.seed) {}

    void add(Event& event) {
        if (!event.pending) events_.push_back(&event);
        event.pending = true;
    }

    void run() {
        while (!events_.empty()) {
            // Taking the newest lets some ranks and links run far ahead of the others. In a crowd it is slow, so rarer.
            if (below(32 + events_.size()) >= 16) std::swap(events_[below(events_.size())], events_.back());
            Event* const event = events_.back();
            events_.pop_back();
            event->pending = false;
            event->happen();
        }
    }

    size_t below(size_t bound) { return random_() % bound; }
    bool is_time_to_cut() { return deliveries_++ == conditions_.cut_after; }
    [[nodiscard]] const Conditions& conditions() const { return conditions_; }

private:
    Conditions conditions_;
    std::mt19937_64 random_;
    std::vector<Event*> events_;
    int64_t deliveries_ = 0;
};

// One end of a link, with the bytes on their way to it. Its event delivers some of them.
class End final : comm::ByteStream, comm::ZeroCopy, public comm::Link, public Event {
public:
    End(Agenda& agenda, Event& owner, bool zero_copies)
        : Link({.stream = *this, .zero_copy = this}), agenda_(agenda), owner_(owner), zero_copies_(zero_copies) {}

    void join(End& other) {
        other_ = &other;
        other.other_ = this;
        agenda_.add(*this);
    }
    [[nodiscard]] bool made() const { return made_; }
    [[nodiscard]] bool cut() const { return cut_; }

    size_t send(comm::Bytes head, comm::Bytes body) override { return accept(head, body, false); }
    size_t send(comm::Bytes head, comm::Bytes body, comm::Region* /*region*/) override {
        return accept(head, body, zero_copies_);
    }
    size_t receive(comm::MutableBytes into) override { return receive_by_copy(into); }
    size_t receive(comm::MutableBytes into, comm::Region& /*region*/) override { return receive_by_copy(into); }
    void revoke() noexcept override {}

    size_t accept(comm::Bytes head, comm::Bytes body, bool in_place) {
        check();
        End& to = *other_;
        size_t accepted = to.hold(head);
        if (accepted == head.size() && in_place && !body.empty()) {
            to.pieces_.push_back({body, {}});
            accepted += body.size();
            ticket_ = to.accepted_ += body.size();
        } else if (accepted == head.size()) {
            accepted += to.hold(body);
        }
        if (accepted > 0) agenda_.add(to);
        return accepted;
    }

    comm::Ticket ticket() override { return ticket_; }
    bool completed(comm::Ticket ticket) override {
        check();
        return other_->consumed_ >= ticket;
    }

    comm::Bytes peek(size_t least, size_t /*wanted*/) override {
        check();
        const comm::Bytes next = pieces_.empty() ? comm::Bytes() : pieces_.front().bytes();
        const size_t bytes = std::min(next.size(), arrived_ - consumed_);
        return bytes >= least ? next.first(bytes) : comm::Bytes();
    }

    void consume(size_t bytes) override {
        auto& [in_place, copy] = pieces_.front();
        if (copy.empty()) {
            in_place = in_place.subspan(bytes);
        } else {
            copy.erase(copy.begin(), copy.begin() + static_cast<ptrdiff_t>(bytes));
            held_ -= bytes;
        }
        if (pieces_.front().bytes().empty()) pieces_.pop_front();
        consumed_ += bytes;
        other_->wake_if(other_->awaited_.departure);
    }

    void arm(comm::Interest interest, comm::Poller& /*poller*/) override {
        awaited_.arrival |= interest.arrival;
        awaited_.departure |= interest.departure;
    }
    void disarm() override { awaited_ = {}; }

    void happen() override {
        if (!made_) return change_both(&End::made_);
        if (agenda_.is_time_to_cut()) return change_both(&End::cut_);
        const size_t on_the_way = accepted_ - arrived_;
        const size_t late = agenda_.below(4) == 0 ? agenda_.below(on_the_way) : 0;
        arrived_ += on_the_way - late;
        if (late > 0) agenda_.add(*this);
        wake_if(awaited_.arrival);
    }

private:
    // A body that is read in place shows whether the sender leaves it alone for long enough.
    struct Piece {
        comm::Bytes in_place;
        std::vector<std::byte> copy;

        [[nodiscard]] comm::Bytes bytes() const { return copy.empty() ? in_place : comm::Bytes(copy); }
    };

    size_t hold(comm::Bytes bytes) {
        const comm::Bytes taken = bytes.first(std::min(bytes.size(), agenda_.conditions().capacity - held_));
        if (taken.empty()) return 0;
        if (pieces_.empty() || pieces_.back().copy.empty()) pieces_.emplace_back();
        pieces_.back().copy.insert(pieces_.back().copy.end(), taken.begin(), taken.end());
        held_ += taken.size();
        accepted_ += taken.size();
        return taken.size();
    }

    void change_both(bool End::* state) {
        for (End* end : {this, other_}) {
            end->*state = true;
            end->wake_if(true);
        }
    }

    void wake_if(bool awaited) {
        if (awaited) agenda_.add(owner_);
    }

    void check() const {
        if (cut_) throw comm::Error(COMM_ERR_PEER_LOST, "the link was cut");
    }

    Agenda& agenda_;
    Event& owner_;
    bool zero_copies_;
    End* other_ = nullptr;
    bool made_ = false;
    bool cut_ = false;
    std::list<Piece> pieces_;
    size_t held_ = 0;  // in copies
    size_t accepted_ = 0;
    size_t arrived_ = 0;
    size_t consumed_ = 0;
    comm::Ticket ticket_ = 0;
    comm::Interest awaited_;
};

// Rings know only their own peers, so one segment can serve all hosts. It serves all calls too, which therefore find
// pages and frames as earlier ones left them.
const std::shared_ptr<comm::segment::Segment>& the_segment() {
    using namespace comm::segment;
    static const auto segment = std::make_shared<Segment>(std::make_unique<Inbox>(), File::create());
    return segment;
}

// Its event is a turn of its executor.
class Rank final : public Event {
public:
    Rank(Agenda& agenda, std::deque<Rank>& all, int rank, size_t size)
        : agenda_(agenda), all_(all), rank_(rank), slots_(size) {}

    comm::segment::RingAddress open_ring() {
        ring_ = std::make_unique<comm::segment::Ring>(the_segment());
        return ring_->address();
    }

    void connect_ring(const comm::Topology& topology, std::span<const comm::segment::RingAddress> addresses,
                      bool kernel_copies) {
        ring_->connect(rank_, topology.ranks_on(topology.host_of(rank_)), addresses, topology.crowding() > 1);
        executor_.attach(std::make_unique<comm::SegmentExecutor>(*ring_, kernel_copies));
    }

    // As an earlier call would have done.
    void allow_kernel_copies() { comm::segment::PeerMemory(*ring_).probe(); }

    void start(const Part& part) {
        buffers_ = part.buffers;
        plan_.schedule = *part.schedule;
        plan_.prepare({.algorithm = "",
                       .slice = part.slice,
                       .lag = agenda_.conditions().lag,
                       .grants = agenda_.conditions().lag > 1});
        comm::Binding binding = part.binding;
        binding.processor = &processor_;
        executor_.start(plan_, binding);
        running_ = true;
        agenda_.add(*this);
    }

    comm::Link* link(int peer) {
        const uint16_t& slot = slots_.at(static_cast<size_t>(peer));
        if (slot == 0) {
            const bool zero_copies = agenda_.conditions().zero_copy && agenda_.below(2) == 0;
            End& theirs = all_[static_cast<size_t>(peer)].add_end(rank_, zero_copies);
            add_end(peer, zero_copies).join(theirs);
        }
        End& end = *ends_[slot - 1U];
        return end.made() ? &end : nullptr;
    }

    void happen() override {
        if (!running_) return;
        for (const comm::Blocker& blocker : blockers_) {
            if (blocker.link != nullptr) blocker.link->disarm();
        }
        blockers_.clear();
        awaited_ = {};
        if (rank_ == agenda_.conditions().quitter && turns_++ == agenda_.conditions().quit_after) return quit();
        try {
            const bool moved = executor_.advance();
            outcome_.done = executor_.done();
            running_ = !outcome_.done;
            if (running_) moved ? agenda_.add(*this) : sleep();
            if (outcome_.done) reuse_buffers();
        } catch (const comm::LinkFailure& failure) {
            outcome_.blamed = failure.peer;
            running_ = false;
        }
        if (ring_) serve_neighbours();
    }

    void restore_buffers() const {
        for (size_t i = 0; i < buffers_.size(); ++i) std::ranges::copy(kept_[i], buffers_[i].begin());
    }

    [[nodiscard]] Outcome outcome() const {
        Outcome outcome = outcome_;
        outcome.links = static_cast<int>(ends_.size());
        for (const auto& end : ends_) {
            outcome.bytes_sent += end->counters().sent.get();
            outcome.cut |= end->cut();
        }
        if (!ring_) return outcome;
        for (const auto& peer : ring_->peers()) outcome.bytes_copied += peer.counters().copied.get();
        return outcome;
    }

private:
    using Pages = std::array<comm::segment::Offset, 2>;

    End& add_end(int peer, bool zero_copies) {
        ends_.push_back(std::make_unique<End>(agenda_, *this, zero_copies));
        slots_[static_cast<size_t>(peer)] = static_cast<uint16_t>(ends_.size());
        return *ends_.back();
    }

    void sleep() {
        comm::Poller none;
        executor_.blockers(blockers_);
        for (const comm::Blocker& blocker : blockers_) {
            if (blocker.link != nullptr) blocker.link->arm(blocker.interest, none);
        }
        if (ring_) awaited_ = awaited_pages();
    }

    void quit() {
        executor_.abandon();
        reuse_buffers();
        running_ = false;
    }

    // As a caller may once its call has ended, which shows whether a peer still reads them.
    void reuse_buffers() {
        for (size_t i = 0; i < buffers_.size(); ++i) kept_[i].assign(buffers_[i].begin(), buffers_[i].end());
        for (const comm::MutableBytes buffer : buffers_) std::ranges::fill(buffer, std::byte{0x55});
    }

    [[nodiscard]] Pages awaited_pages() const { return {ring_->page().awaits[0], ring_->page().awaits[1]}; }

    // A ring clears what a sleeper awaits when it rings that one's doorbell, so no socket need be polled. All ranks
    // share one inbox, which is emptied at once so that it has room for the next rank's regions.
    void serve_neighbours() {
        bool notified = false;
        for (const auto& peer : ring_->peers()) {
            Rank& other = all_[static_cast<size_t>(peer.rank)];
            if (other.awaited_pages() != other.awaited_) agenda_.add(other);
            notified |= peer.view.page->has_notices.load() && peer.view.page->has_notices.exchange(false);
        }
        if (notified) ring_->inbox().drain();
    }

    Agenda& agenda_;
    std::deque<Rank>& all_;
    int rank_;
    std::vector<uint16_t> slots_;  // per peer: its place in `ends_`, from 1
    std::vector<std::unique_ptr<End>> ends_;
    std::unique_ptr<comm::segment::Ring> ring_;
    Pages awaited_{};  // when it fell asleep
    std::array<comm::MutableBytes, 2> buffers_;
    std::array<std::vector<std::byte>, 2> kept_;  // what they held when the call ended
    comm::ExecutionPlan plan_;
    comm::HostProcessor processor_;
    comm::Executor executor_{[this](int peer) { return link(peer); }};
    std::vector<comm::Blocker> blockers_;
    bool running_ = false;
    int turns_ = 0;
    Outcome outcome_;
};

void connect_rings(std::deque<Rank>& ranks, std::span<const Part> parts, const comm::Topology& topology) {
    std::vector<comm::segment::RingAddress> addresses(ranks.size());
    std::ranges::transform(ranks, addresses.begin(), &Rank::open_ring);
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
        ranks[rank].connect_ring(topology, addresses, parts[rank].kernel_copies);
    }
    if (std::ranges::any_of(parts, &Part::kernel_copies)) std::ranges::for_each(ranks, &Rank::allow_kernel_copies);
}

}  // namespace

std::vector<Outcome> run(std::span<const Part> parts, const comm::Topology& topology, const Conditions& conditions) {
    Agenda agenda(conditions);
    std::deque<Rank> ranks;
    for (int rank = 0; rank < topology.size(); ++rank) ranks.emplace_back(agenda, ranks, rank, parts.size());
    if (topology.has_segment()) connect_rings(ranks, parts, topology);
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
        if (static_cast<int>(rank) != conditions.absent) ranks[rank].start(parts[rank]);
    }
    agenda.run();
    std::ranges::for_each(ranks, &Rank::restore_buffers);
    std::vector<Outcome> outcomes(ranks.size());
    std::ranges::transform(ranks, outcomes.begin(), &Rank::outcome);
    return outcomes;
}

}  // namespace fabric
