#include <algorithm>

#include "lib/base/hash.hpp"
#include "lib/net/connector.hpp"
#include "lib/net/interfaces.hpp"
#include "lib/net/socket.hpp"
#include "lib/transport/stream_link.hpp"
#include "lib/transport/transport.hpp"

namespace comm {
namespace {

constexpr uint32_t most_streams = 16;
// One flow seldom passes this: it has one receive queue and one path through the fabric.
constexpr int megabits_per_stream = 25'000;
constexpr size_t stripe = 256 * kib;

// Stripe i of each direction travels on socket i modulo their number, so the streams need no framing.
class TcpLink final : Resumable, public StreamLink {
public:
    explicit TcpLink(std::vector<Descriptor> sockets) : StreamLink(this), sockets_(std::move(sockets)) {}

    size_t send(Bytes head, Bytes body) override {
        const size_t room = room_at(written_);
        head = head.first(std::min(head.size(), room));
        const size_t bytes =
            write_some(socket_at(written_), head, body.first(std::min(body.size(), room - head.size())));
        written_ += bytes;
        if (bytes > 0) counters().messages.add(1);
        return bytes;
    }

    bool acknowledged() override { return kept_by_peer() == written_; }

    void arm(Interest interest, Poller& poller) override {
        if (interest.arrival) poller.watch(socket_at(read_).get(), POLLIN);
        if (interest.departure) poller.watch(socket_at(written_).get(), POLLOUT);
    }

private:
    // What a host has acknowledged can still be read there after a reset.
    uint64_t kept_by_peer() override {
        const size_t lap = stripe * sockets_.size();
        uint64_t kept = written_;
        for (size_t i = 0; i < sockets_.size(); ++i) {
            const uint64_t written =
                written_ / lap * stripe + std::clamp(written_ % lap, i * stripe, (i + 1) * stripe) - i * stripe;
            const uint64_t taken = written - std::min(written, unacknowledged_bytes(sockets_[i]));
            kept = std::min(kept, taken / stripe * lap + i * stripe + taken % stripe);
        }
        return kept;
    }

    void check() override { std::ranges::for_each(sockets_, require_open); }

    bool peer_is_full() override {
        return std::ranges::all_of(sockets_, [](const Descriptor& socket) {
            return unacknowledged_bytes(socket) == 0 || window_is_closed(socket);
        });
    }

    uint64_t seal() override {
        Message rest;
        try {
            Message part(64 * kib);
            for (size_t bytes = read(part); bytes > 0; bytes = read(part)) {
                rest.insert(rest.end(), part.begin(), part.begin() + static_cast<ptrdiff_t>(bytes));
            }
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that is the end of what has arrived
        }
        unread_ = rest_.emplace(std::move(rest));
        return read_;
    }

    size_t read(MutableBytes into) override {
        if (rest_) {
            const size_t bytes = std::min(into.size(), unread_.size());
            copy_bytes(into, unread_.first(bytes));
            unread_ = unread_.subspan(bytes);
            return bytes;
        }
        const size_t bytes = read_some(socket_at(read_), into.first(std::min(into.size(), room_at(read_))));
        read_ += bytes;
        return bytes;
    }

    [[nodiscard]] const Descriptor& socket_at(uint64_t position) const {
        return sockets_[position / stripe % sockets_.size()];
    }
    [[nodiscard]] size_t room_at(uint64_t position) const {
        return sockets_.size() == 1 ? SIZE_MAX : stripe - position % stripe;
    }

    std::vector<Descriptor> sockets_;
    uint64_t written_ = 0;
    uint64_t read_ = 0;
    std::optional<Message> rest_;  // what the sockets held when the link was sealed
    Bytes unread_;                 // of that
};

// The connector's hellos have proved each connection both ways by the time that it can be taken.
class TcpHandshake final : public Handshake {
public:
    TcpHandshake(Connector& connector, const Pairing& pairing, uint32_t streams)
        : connector_(connector), pairing_(pairing), offered_(streams), streams_(streams) {
        for (uint32_t i = 0; i < offered_; ++i) connector_.expect(mix(pairing_.key, i));
    }
    ~TcpHandshake() override {
        for (uint32_t i = 0; i < offered_; ++i) connector_.forget(mix(pairing_.key, i));
    }

    [[nodiscard]] Message address() const override { return Writer().put(streams_).message(); }

    void connect(Bytes peer_address) override {
        streams_ = std::clamp(Reader(peer_address).get<uint32_t>(), 1U, streams_);
        for (uint32_t i = 0; pairing_.leads && i < streams_; ++i)
            connector_.dial(pairing_.member, mix(pairing_.key, i));
    }

    std::unique_ptr<Link> prove() override {
        while (sockets_.size() < streams_) {
            std::optional<Connector::Result> result = connector_.take(mix(pairing_.key, sockets_.size()));
            if (!result) return nullptr;
            if (!result->connection) throw Error(COMM_ERR_SYSTEM, "{}", result->failure);
            unpace_if_local(sockets_.emplace_back(result->connection.release()));
        }
        return std::make_unique<TcpLink>(std::move(sockets_));
    }

private:
    Connector& connector_;
    Pairing pairing_;
    uint32_t offered_;
    uint32_t streams_;
    std::vector<Descriptor> sockets_;
};

uint32_t streams_for(const Settings& settings) {
    if (settings.socket_streams) return static_cast<uint32_t>(*settings.socket_streams);
    const std::vector<InterfaceAddress> addresses = local_addresses(settings.socket_ifname);
    const int megabits = addresses.empty() ? 0 : addresses.front().megabits;
    return std::clamp(static_cast<uint32_t>(divide_up(static_cast<size_t>(megabits), megabits_per_stream)), 1U,
                      most_streams);
}

class TcpTransport final : public Transport {
public:
    explicit TcpTransport(const TransportContext& context)
        : connector_(context.connector), streams_(streams_for(context.settings)) {}

    [[nodiscard]] const char* name() const override { return "tcp"; }
    [[nodiscard]] bool crosses_hosts() const override { return true; }
    [[nodiscard]] LinkCost cost() const override {
        return {.latency = 2e-5F, .overhead = 4e-6F, .per_byte = 8e-10F, .slice = 1 * mib};
    }
    std::unique_ptr<Handshake> prepare(const Pairing& pairing) override {
        return std::make_unique<TcpHandshake>(*connector_, pairing, streams_);
    }

private:
    Connector* connector_;
    uint32_t streams_;
};

}  // namespace

std::unique_ptr<Transport> open_tcp(const TransportContext& context) { return std::make_unique<TcpTransport>(context); }

}  // namespace comm
