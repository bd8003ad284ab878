#include "lib/job/job.hpp"

#include <algorithm>

#include "lib/base/system.hpp"

namespace comm {
namespace {

constexpr size_t most_early_letters = 4 * size_t{COMM_MAX_RANKS};
constexpr size_t most_last_words = 1024;
constexpr Duration longest_hang_up = std::chrono::milliseconds(700);  // two retransmissions

// Out of descriptors, a rank could not even say so to its peers. So it tries for enough while the bootstrap can tell.
void check_descriptors(int size) {
    [[maybe_unused]] const std::vector<Doorbell> trial(4 * static_cast<size_t>(std::min(size, 16)));
}

bool wants_reply(const Content& content) {
    if (const auto* const vote = std::get_if<Vote>(&content)) return vote->wants_reply;
    return std::holds_alternative<StatusQuery>(content) || std::holds_alternative<LinkSetup>(content);
}

}  // namespace

Job::Job(int rank, int size, const Allgather& allgather, Settings settings)
    : settings_(std::move(settings)), log_(settings_.debug, rank) {
    PeerInfo card{};
    try {
        card = open(size);
    } catch (...) {
        announce_failure(size, allgather, settings_.timeout, current_error());
        throw;
    }
    peer_table_ = exchange_peer_info(rank, size, allgather, settings_.timeout, card);
    thread_ = start_thread("comm-control", [this] { run(); });
}

Job::~Job() {
    {
        const Lock held = lock();
        stopping_ = true;
    }
    wake();
    thread_.join();
    mesh_->hang_up(Clock::now() + longest_hang_up);
}

PeerInfo Job::open(int size) {
    doorbell_ = std::make_unique<Doorbell>();
    mesh_ = std::make_unique<ControlMesh>(settings_, log_, peer_table_);
    PeerInfo card{describe_process(settings_),
                  random_number(),
                  AgreedSettings::of(settings_),
                  Cores::of_process(),
                  {},
                  {},
                  settings_.device};
    card.member.port = mesh_->port();

    std::string reasons;
    comm_status_t status = COMM_ERR_UNSUPPORTED;
    for (const std::string& entry : settings_.transports) {
        try {
            transports_.push_back(open_transport(entry, {settings_, log_, *mesh_}));
            card.member.transports.at(transports_.size() - 1) = transport_code(transports_.back()->name());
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
    card.near = transports_.front()->cost();
    card.far = far == transports_.end() ? card.near : (*far)->cost();
    check_descriptors(size);
    return card;
}

void Job::run() {
    Lock held = lock();
    while (!stopping_) {
        try {
            Poller poller;
            poller.watch(doorbell_->descriptor(), POLLIN);
            for (const auto& [id, subscriber] : subscribers_) subscriber->tick(poller);
            mesh_->prepare(poller);
            held.unlock();
            round_ended_.notify_all();
            poller.wait();
            held.lock();
            if (poller.ready(doorbell_->descriptor())) doorbell_->clear();
            mesh_->serve(poller, *this);
        } catch (...) {
            for (const auto& [id, subscriber] : subscribers_) subscriber->on_trouble(current_error());
        }
    }
}

void Job::subscribe(uint64_t communicator, Subscriber& subscriber) {
    subscribers_[communicator] = &subscriber;
    for (auto& [member, letter] : std::exchange(early_, {})) on_letter(member, std::move(letter));
    wake();
}

void Job::unsubscribe(uint64_t communicator, std::vector<ControlMessage> last_words) {
    subscribers_.erase(communicator);
    last_words_.push_back(std::move(last_words));
    if (last_words_.size() > most_last_words) last_words_.pop_front();
}

void Job::connect(int member) {
    mesh_->connect(member);
    wake();
}

void Job::send(int member, const ControlMessage& letter) {
    mesh_->send(member, letter);
    if (!mesh_->flushed(member)) wake();
}

void Job::on_letter(int member, ControlMessage letter) {
    if (const auto found = subscribers_.find(letter.communicator); found != subscribers_.end()) {
        return found->second->on_letter(member, letter);
    }
    for (const std::vector<ControlMessage>& words : last_words_) {
        if (words.front().communicator != letter.communicator) continue;
        if (!wants_reply(letter.content)) return;
        for (const ControlMessage& word : words) send(member, word);
        return;
    }
    early_.emplace_back(member, std::move(letter));
    if (early_.size() > most_early_letters) early_.pop_front();
}

void Job::on_loss(int member, const Loss& loss) {
    for (const auto& [id, subscriber] : subscribers_) subscriber->on_loss(member, loss);
}

}  // namespace comm
