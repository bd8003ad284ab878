// How a communicator's ranks come to share their hosts' segments. If any of them cannot, all use links instead.
#include <algorithm>

#include "lib/communicator/communicator.hpp"
#include "lib/topology/host_layout.hpp"

namespace comm {
namespace {

// Each needs a cache line of every frame.
constexpr size_t most_ranks_on_segment = 1024;

std::vector<int> ranks_on_host(const CommInfo& info) {
    std::vector<int> ranks;
    for (int rank = 0; rank < info.size(); ++rank) {
        if (info.is_local(rank)) ranks.push_back(rank);
    }
    return ranks;
}

// Alike on every rank.
bool would_share_memory(const CommInfo& info) {
    std::map<uint64_t, size_t> hosts;
    size_t largest = 0;
    for (int rank = 0; rank < info.size(); ++rank) {
        const ProcessInfo& process = info.process_of(rank);
        if (process.transports.front() != transport_code("shm")) return false;
        largest = std::max(largest, ++hosts[process.host]);
    }
    return largest > 1 && largest <= most_ranks_on_segment;
}

void warn_of_links(const Log& log, const Error& error) {
    log(LogLevel::warn, "collectives will be slower, since this rank has no shared segment: {}", error.what());
}

}  // namespace

// The job's first communicator. Each host's first rank makes the file, and has handed it over before the barrier.
void Communicator::open_segment() {
    if (!would_share_memory(info())) return synchronize();
    const std::vector<int> host = ranks_on_host(info());
    std::unique_ptr<segment::Inbox> inbox;
    std::vector<segment::Inbox::Address> inboxes(static_cast<size_t>(size()));
    const auto trying = [&](auto action) {
        try {
            action();
        } catch (const Error& error) {
            warn_of_links(info().log, error);
            inbox.reset();
        }
    };
    trying([&] { inbox = std::make_unique<segment::Inbox>(); });
    allgather(CallKind::probe, bytes_of(inbox ? inbox->address() : segment::Inbox::Address{}),
              std::as_writable_bytes(std::span(inboxes)));

    if (inbox && rank() == host.front()) {
        trying([&] {
            const Descriptor file = segment::File::create();
            for (const int to : host) {  // one that does not get it says so
                static_cast<void>(inbox->send(inboxes[static_cast<size_t>(to)], Notice::Kind::hello, 0, file));
            }
        });
    }
    synchronize();
    if (!inbox) return;
    trying([&] {
        Descriptor file = inbox->take_file();
        segment_ = std::make_shared<segment::Segment>(std::move(inbox), std::move(file));
    });
    // Two ranks have no tree to climb, and ranks that share cores have no place.
    if (host.size() > 2 && !info().job->peer_table().crowded_here) place_ = host_layout().place_of(allowed_cores());
}

// Ranks of one call may bring host and GPU buffers, and only links carry both.
Communicator::RingOffer Communicator::offer_ring(const Settings& settings, std::unique_ptr<segment::Ring>& ring) const {
    if (!segment_ || settings.device >= 0) return {};
    try {
        ring = std::make_unique<segment::Ring>(segment_);
        return {ring->address(), place_};
    } catch (const Error& error) {
        warn_of_links(info().log, error);
        return {};
    }
}

void Communicator::exchange_rings() {
    if (!would_share_memory(info())) return;
    std::unique_ptr<segment::Ring> ring;
    std::vector<RingOffer> offers(static_cast<size_t>(size()));
    allgather(CallKind::probe, bytes_of(offer_ring(settings_, ring)), std::as_writable_bytes(std::span(offers)));
    use_ring(std::move(ring), offers);
    forget_set_up_traffic();
}

// None of it was callers' data.
void Communicator::forget_set_up_traffic() {
    for (int peer = 0; peer < size(); ++peer) {
        if (const Link* const link = control_.existing_link(Lane::collectives, peer)) link->counters().clear_bytes();
    }
}

void Communicator::use_ring(std::unique_ptr<segment::Ring> ring, std::span<const RingOffer> offers) {
    std::vector<segment::RingAddress> addresses;
    std::vector<Place> places;
    for (const RingOffer& offer : offers) {
        if (offer.address.page == 0) return;
        addresses.push_back(offer.address);
        places.push_back(offer.place);
    }
    if (!would_share_memory(info())) return;
    try {
        ring->connect(rank(), ranks_on_host(info()), addresses, info().job->peer_table().crowding > 1);
        ring_ = std::move(ring);
        engine_.attach(*ring_, places);
    } catch (...) {
        fail(current_error(), "to map its host's segment");
        throw engine_.failure();
    }
}

}  // namespace comm
