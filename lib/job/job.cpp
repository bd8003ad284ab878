#include "lib/job/job.hpp"

#include <algorithm>

#include "lib/base/system.hpp"

namespace comm {
namespace {

constexpr size_t most_early = 4 * size_t{COMM_MAX_RANKS};
constexpr Duration warning_interval = 5s;
constexpr Duration longest_close = std::chrono::milliseconds(700);  // two retransmissions

bool wants_reply(const Content& content) {
    if (const auto* const vote = std::get_if<Vote>(&content)) return vote->wants_reply;
    if (const auto* const signal = std::get_if<SubsetSignal>(&content))
        return signal->stage == SubsetSignal::Stage::arrived;
    return std::holds_alternative<StatusQuery>(content) || std::holds_alternative<LinkSetup>(content);
}

}  // namespace

Job::Job(int rank, int size, const Allgather& allgather, Settings settings, std::optional<PciAddress> gpu,
         uint16_t join_port)
    : settings_(std::move(settings)), log_(settings_.debug, rank) {
    PeerInfo info = open(rank, size, gpu);
    info.join_port = join_port;
    peer_table_ = exchange_peer_info(rank, size, allgather, settings_.timeout, info);
    connector_->identify_as(rank, peer_table_.token);
    for (const ProcessInfo& member : peer_table_.members) {
        connector_->add_peer(member.addresses.unpacked(), member.port, member.network == info.member.network);
    }
    straggler_check_ = std::make_unique<StragglerCheck>(peer_table_, rank, *mesh_, log_, [this] { wake(); });
    surveyor_ = std::make_unique<Surveyor>(peer_table_, rank, *mesh_, log_, [this] { return status(); });
    expect(first_communicator);
    thread_ = start_thread("comm-control", [this] { run(); });
}

Job::~Job() {
    {
        const Lock held = lock();
        stopping_ = true;
    }
    wake();
    thread_.join();
    mesh_->close(Clock::now() + longest_close);
}

PeerInfo Job::open(int rank, int size, std::optional<PciAddress> gpu) {
    doorbell_ = std::make_unique<Doorbell>();
    doorbells_ = std::make_unique<DoorbellPool>();
    connector_ = std::make_unique<Connector>(settings_, log_);
    mesh_ = std::make_unique<ControlMesh>(*connector_, settings_.keep_alive, log_);
    PeerInfo info = PeerInfo::of_process(settings_);
    info.member.port = connector_->port();

    std::string reasons;
    comm_status_t status = COMM_ERR_UNSUPPORTED;
    for (const std::string& entry : settings_.transports) {
        try {
            transports_.push_back(
                open_transport(entry, {settings_, log_, connector_.get(), rank, gpu, [this] { wake(); }}));
            info.member.transports.at(transports_.size() - 1) = transport_code(transports_.back()->name());
        } catch (const Error& error) {
            status = error.status();
            if (status == COMM_ERR_ARGUMENT) throw;
            log_(status == COMM_ERR_UNSUPPORTED ? LogLevel::info : LogLevel::warn, "not using {}: {}", entry,
                 error.what());
            reasons += fmt::format("{}{}: {}", reasons.empty() ? "" : "; ", entry, error.what());
        }
    }
    if (transports_.empty()) throw Error(status, "nothing in COMM_TRANSPORTS can be used ({})", reasons);
    const auto far = std::ranges::find_if(transports_, &Transport::crosses_hosts);
    info.near = transports_.front()->cost();
    info.far = far == transports_.end() ? info.near : (*far)->cost();
    // Out of descriptors, a rank could not even say so to its peers. So it tries now, while the bootstrap can tell.
    [[maybe_unused]] const std::vector<Doorbell> trial(4 * static_cast<size_t>(std::min(size, 16)));
    return info;
}

void Job::run() {
    Lock held = lock();
    const auto reporting_errors = [&](auto action) {
        try {
            action();
        } catch (const std::bad_alloc&) {
            if (!held) held.lock();
            disconnect();  // since a message may have been lost
        } catch (...) {
            if (!held) held.lock();
            agenda_.set_all(Time::min());
            for (const auto& [id, subscriber] : subscribers_) subscriber->on_local_error(current_error());
        }
    };
    for (Poller poller; !stopping_ && !disconnected(); poller.reset()) {
        reporting_errors([&] {
            poller.watch(doorbell_->descriptor(), POLLIN);
            send_for_transports();
            straggler_check_->send_notices();
            tick_subscribers(poller);
            if (disconnected()) return;
            connector_->watch(poller);
            mesh_->watch(poller);
            surveyor_->watch(poller);
            held.unlock();
            round_ended_.notify_all();
            poller.wait();
            held.lock();
            if (disconnected()) return;
            if (poller.ready(doorbell_->descriptor())) doorbell_->clear();
            // Without a descriptor for a new connection, the existing ones must still be served.
            reporting_errors([&] { connector_->serve(poller); });
            mesh_->serve(poller, std::bind_front(&Job::on_message, this), std::bind_front(&Job::on_loss, this));
            surveyor_->serve(poller);
        });
    }
    surveyor_->close();
}

RankStatus Job::status() {
    RankStatus status;
    for (const auto& [id, subscriber] : subscribers_) subscriber->add_to(status);
    status.traffic = traffic_;
    status.ledger = ledger().summary();
    status.core_wait = straggler_check_->core_wait();
    return status;
}

void Job::tick_subscribers(Poller& poller) {
    Transport::Events events;
    for (const std::unique_ptr<Transport>& transport : transports_) {
        events.failures += transport->events().failures;
        events.recoveries += transport->events().recoveries;
    }
    if (std::exchange(transport_events_, events) != events) agenda_.set_all(Time::min());

    const Time now = Clock::now();
    for (const uint64_t id : agenda_.due(now)) agenda_.set(id, subscribers_.at(id)->tick(poller));
    poller.wake_by(agenda_.first_after(now));
}

void Job::subscribe(uint64_t communicator, Subscriber& subscriber) {
    subscribers_[communicator] = &subscriber;
    agenda_.add(communicator);
    wake();
    or_disconnect([&] { redeliver(communicator); });
    if (disconnected()) throw std::bad_alloc();
}

void Job::redeliver(uint64_t communicator) {
    if (auto early = early_.extract(communicator)) {
        for (auto& [member, message] : early.mapped()) on_message(member, std::move(message));
    }
}

// Its ranks may be unknown here, and the neighbours among them would otherwise see only that this process exits.
void Job::never_made(uint64_t communicator, const Failure& failure) {
    const OnExit expect_no_more([&] { early_.erase(communicator); });
    const Vote left{.state = Vote::State::left, .proposal = {}};
    const Tombstones::Messages tombstone{{communicator, ControlMessage::unknown_rank, failure},
                                         {communicator, ControlMessage::unknown_rank, left}};
    tombstones_.add(tombstone, false);
    for (const ControlMessage& message : tombstone) mesh_->send_to_connected(message);
    redeliver(communicator);
    wake();
}

void Job::unsubscribe(uint64_t communicator) noexcept {
    subscribers_.erase(communicator);
    agenda_.remove(communicator);
}

void Job::send(int member, const ControlMessage& message) {
    mesh_->send(member, message);
    if (!mesh_->flushed(member)) wake();
}

void Job::disconnect() noexcept {
    if (disconnected()) return;
    mesh_->disconnect();
    for (const auto& [id, subscriber] : subscribers_) subscriber->on_local_error(Error::out_of_memory());
    wake();
    round_ended_.notify_all();
}

void Job::send_for_transports() {
    for (const std::unique_ptr<Transport>& transport : transports_) {
        for (auto& [member, bytes] : transport->take_messages()) {
            mesh_->send(member, {0, 0, TransportMessage{transport_code(transport->name()), std::move(bytes)}});
        }
    }
}

bool Job::is_first_warning(int member) {
    const auto now = Stopwatch::now();
    const auto [last, is_new] = warned_.try_emplace(member, now);
    if (!is_new && now - last->second < warning_interval) return false;
    last->second = now;
    return true;
}

bool Job::take(int member, const Content& content) {
    if (const auto* const addressed = std::get_if<TransportMessage>(&content)) {
        for (const std::unique_ptr<Transport>& transport : transports_) {
            if (transport_code(transport->name()) == addressed->transport)
                transport->on_message(member, addressed->bytes);
        }
    } else if (const auto* const survey = std::get_if<Survey>(&content)) {
        surveyor_->on_survey(member, *survey);
    } else if (const auto* const answer = std::get_if<SurveyAnswer>(&content)) {
        surveyor_->on_answer(*answer);
    } else if (const auto* const notice = std::get_if<WaitNotice>(&content)) {
        straggler_check_->on_notice(member, *notice);
    } else {
        return false;
    }
    return true;
}

void Job::on_message(int member, ControlMessage message) {
    if (message.init_has_returned) note_return_of_init();
    if (take(member, message.content)) return;
    if (const auto found = subscribers_.find(message.communicator); found != subscribers_.end()) {
        agenda_.set(message.communicator, Time::min());
        return found->second->on_message(member, message);
    }
    if (const auto expected = early_.find(message.communicator); expected != early_.end()) {
        if (expected->second.size() < most_early) expected->second.emplace_back(member, std::move(message));
    } else if (wants_reply(message.content)) {
        for (const ControlMessage& reply : tombstones_.answer(message.communicator)) send(member, reply);
    }
}

void Job::on_loss(int member, const Loss& loss) {
    agenda_.set_all(Time::min());
    for (const auto& [id, subscriber] : subscribers_) subscriber->on_loss(member, loss);
}

}  // namespace comm
