#include "lib/transport/rdma/rdma.hpp"

#include "lib/transport/rdma/channel.hpp"
#include "lib/transport/rdma/connection_setup.hpp"

namespace comm {
namespace rdma {
namespace {

// How long a link waits for a probe's answer before it takes the next transport. It comes back if the answer does.
constexpr Duration patience = 5s;
constexpr Duration patience_with_a_dead_fabric = 200ms;
constexpr Duration reconnect_pause = 250ms;

// The connection is the job's, so a link has only to wait for it.
class RdmaHandshake final : public Handshake {
public:
    RdmaHandshake(ConnectionSetup& setup, RegistrationCache& cache, const Pairing& pairing)
        : setup_(setup), worker_(setup.worker()), cache_(cache), pairing_(pairing) {
        const Worker::Lock lock = worker_.lock();
        setup_.want(pairing_.member);
    }

    [[nodiscard]] Message address() const override { return {}; }
    void connect(Bytes /*peer_address*/) override {}
    [[nodiscard]] Duration longest_proof() const override { return forever; }  // the card's retries end it

    std::unique_ptr<Link> prove() override {
        const Time now = Clock::now();
        const Worker::Lock lock = worker_.lock();
        worker_.poll();
        const std::shared_ptr<Connection> connection = setup_.find(pairing_.member);
        if (connection->failure) {
            reconnect(*connection, now);
        } else if (connection->proven) {
            return std::make_unique<Channel>(worker_, cache_, setup_.flusher(), connection, pairing_);
        } else if (connection->probing_since) {
            require_patience(*connection, now - *connection->probing_since);
        } else if (may_fall_back() && now - began_ > patience && fabric_seems_dead()) {
            // Connections are made in turn, and each search for a route that fails takes seconds.
            throw Error(COMM_ERR_PEER_LOST, "no RDMA port has reached any peer (check the fabric)");
        }
        return nullptr;
    }

private:
    // With nothing to fall back on, a port gets as long to come back as a card would have given it.
    void reconnect(const Connection& failed, Time now) {
        const Error& error = *failed.failure;
        if (!failed.proven && error.status() != COMM_ERR_ABORTED &&
            !(failed.unanswered() && has_untried_spares(failed))) {
            const bool last_hope = !pairing_.has_fallback && pairing_.purpose != Pairing::Purpose::upgrade;
            if (!last_hope || error.status() != COMM_ERR_PEER_LOST || now - began_ > retry_time(worker_.settings())) {
                throw Error(error);
            }
            if (now - last_try_ < reconnect_pause) return;
        }
        last_try_ = now;
        setup_.want(pairing_.member);
    }

    [[nodiscard]] bool has_untried_spares(const Connection& connection) const {
        return !connection.with_spares && worker_.ports().back().spare;
    }

    [[nodiscard]] bool may_fall_back() const {
        return pairing_.has_fallback && pairing_.purpose != Pairing::Purpose::upgrade;
    }

    [[nodiscard]] bool fabric_seems_dead() const {
        for (size_t port = 0; port < worker_.ports().size(); ++port) {
            if (!worker_.ports()[port].spare && !worker_.state_of(port).seems_dead()) return false;
        }
        return true;
    }

    void require_patience(Connection& connection, Duration waited) {
        const bool known_dead = std::ranges::all_of(connection.rails, [this](const Connection::Rail& rail) {
            return worker_.state_of(rail.port).seems_dead();
        });
        if (waited < (known_dead ? patience_with_a_dead_fabric : patience)) return;
        for (const Connection::Rail& rail : connection.rails) worker_.state_of(rail.port).unanswered = true;
        const Error error(COMM_ERR_PEER_LOST, "RDMA writes on {} get no answer (check the peer and the fabric)",
                          worker_.ports()[connection.rails.front().port].name());
        if (has_untried_spares(connection)) return worker_.fail(connection, error);
        if (may_fall_back()) throw Error(error);
    }

    ConnectionSetup& setup_;
    Worker& worker_;
    RegistrationCache& cache_;
    Pairing pairing_;
    Time began_ = Clock::now();
    Time last_try_ = began_;
};

class RdmaTransport final : public Transport {
public:
    explicit RdmaTransport(const TransportContext& context)
        : setup_(context), cache_(setup_.worker().ports(), context.settings, context.log) {
        for (const Port& port : setup_.worker().ports()) {
            if (port.spare) continue;
            gigabits_ += std::max(port.gigabits, 1.0);
            rails_ += 1;
        }
    }

    [[nodiscard]] const char* name() const override { return "rdma"; }
    [[nodiscard]] bool crosses_hosts() const override { return true; }
    [[nodiscard]] LinkCost cost() const override {
        const double bytes_per_second = gigabits_ * 1e9 / 8;
        return {.latency = 2e-6F,
                .overhead = 0.3e-6F,
                .per_byte = static_cast<float>(1 / bytes_per_second),
                .slice = static_cast<float>(rails_ * 2 * mib),
                .window = static_cast<float>(rails_ * QueuePair::high_water)};
    }

    std::unique_ptr<Handshake> prepare(const Pairing& pairing) override {
        return std::make_unique<RdmaHandshake>(setup_, cache_, pairing);
    }
    void on_message(int member, Bytes message) override { setup_.on_message(member, message); }
    std::vector<std::pair<int, Message>> take_messages() override { return setup_.take_messages(); }
    [[nodiscard]] bool may_recover() const override { return true; }
    [[nodiscard]] Events events() const override { return setup_.events(); }
    [[nodiscard]] Rails rails_to(int member) override { return setup_.rails_to(member); }

    // One port that reaches the GPU is enough.
    void prove_reach(Region& region, std::byte last) override {
        const Worker& worker = setup_.worker();
        Error failure(COMM_ERR_UNSUPPORTED, "no port is as near to the GPU as COMM_GPUDIRECT_LEVEL asks");
        bool reached = false;
        for (size_t port = 0; port < worker.ports().size(); ++port) {
            const Port& one = worker.ports()[port];
            if (one.spare || !may_reach(one, *region.on_gpu(), worker.settings())) continue;
            try {
                setup_.flusher().prove(port, &region.bytes().back(), cache_.require(region, port).rkey, last);
                cache_.trust_with_gpu(port);
                reached = true;
            } catch (const Error& error) {
                failure = error;
            }
        }
        if (!reached) throw Error(failure);
    }

private:
    ConnectionSetup setup_;
    RegistrationCache cache_;
    double gigabits_ = 0;
    double rails_ = 0;
};

}  // namespace
}  // namespace rdma

std::unique_ptr<Transport> open_rdma(const TransportContext& context) {
    return std::make_unique<rdma::RdmaTransport>(context);
}

}  // namespace comm
