#include "lib/communicator/communicator.hpp"

#include <algorithm>
#include <numeric>

#include "lib/base/fork_guard.hpp"

namespace comm {
namespace {

constexpr uint64_t shrink_label = 0;
constexpr size_t longest_name = 200;

uint64_t digest_of_agreed(const Settings& settings) {
    return mix(hash(settings.algorithm), settings.reproducible ? 1 : 0);
}

// A long one is cut between two characters, so that it leaves room for the message.
std::string given_name(const Settings& settings) {
    const std::string_view name = settings.name;
    size_t length = std::min(name.size(), longest_name);
    while (length > 0 && length < name.size() && (name[length] & 0xc0) == 0x80) --length;
    return fmt::format(R"(communicator "{}{}")", name.substr(0, length), length < name.size() ? "..." : "");
}

std::string name_of_part(const std::string& parent, int color, uint64_t split) {
    const std::string name = fmt::format("part {} of split {}", color, split);
    return parent.empty() ? name : name + " of " + (parent.size() <= 2 * longest_name ? parent : "another part");
}

constexpr std::string_view survivors_of = "the survivors of ";
constexpr std::string_view whole_job = "the job";

std::string name_of_survivors(const std::string& parent) {
    return parent.starts_with(survivors_of) ? parent
                                            : fmt::format("{}{}", survivors_of, parent.empty() ? whole_job : parent);
}

std::string name_of_grown(std::string_view parent) {
    if (parent.starts_with(survivors_of)) parent.remove_prefix(survivors_of.size());
    return std::string(parent == whole_job ? "" : parent);
}

CommInfo info_of(std::shared_ptr<Job> job, uint64_t id, int rank, std::vector<int> members, std::string unless_given,
                 const Settings& settings) {
    std::string name = settings.name.empty() ? std::move(unless_given) : given_name(settings);
    Log log(settings.debug,
            CommInfo::mention(rank, members[static_cast<size_t>(rank)]) + (name.empty() ? "" : " of " + name));
    return {std::move(job), id, rank, std::move(members), std::move(log), std::move(name)};
}

std::shared_ptr<Job> make_job(int rank, int size, const Allgather& allgather, const Settings& settings,
                              const auto& open_listener) {
    bool met = false;
    try {
        std::optional<ForkGuard> opening_transports(std::in_place);
        const auto meet = [&](Bytes mine, MutableBytes all, Duration timeout) {
            opening_transports.reset();
            met = true;
            allgather(mine, all, timeout);
        };
        const uint16_t join_port = open_listener();
        const auto its_gpu = settings.device < 0 ? std::nullopt : std::optional(gpu::pci_address(settings.device));
        return std::make_shared<Job>(rank, size, meet, settings, its_gpu, join_port);
    } catch (...) {
        if (!met) announce_failure(size, allgather, settings.timeout, current_error());
        throw;
    }
}

class AbortForwarding {
public:
    AbortForwarding(Control& parent, Control& child) : parent_(parent) { parent_.forward_aborts_to(&child); }
    AbortForwarding(const AbortForwarding&) = delete;
    ~AbortForwarding() { parent_.forward_aborts_to(nullptr); }

private:
    Control& parent_;
};

}  // namespace

// What each rank brings to a split.
struct Communicator::SplitChoice {
    int32_t color;
    int32_t key;
    int32_t device;
    AgreedSettings agreed;
    RingOffer ring;
};

Communicator::Communicator(CommInfo info, const Settings& settings)
    : settings_(settings),
      recorder_(settings.first_call, digest_of_agreed(settings)),
      control_(std::move(info), recorder_),
      engine_(make_engine()) {}

// Peers know the communicator from when it has a Control, and would take a failure here for a destroy.
Engine Communicator::make_engine() {
    try {
        return {control_, recorder_, settings_};
    } catch (...) {
        Error error = current_error();
        if_memory_allows([&] { error = Error(COMM_ERR_SYSTEM, "{}", error.what()); });
        fail(error, "to make the communicator");
        throw;
    }
}

Communicator::~Communicator() {
    if (ring_ && control_.broken() && !control_.withdrawn()) ring_->revoke();
}

std::unique_ptr<Communicator> Communicator::init(int rank, int size, const Allgather& allgather,
                                                 const Settings& settings, const std::stop_token& cancelled,
                                                 const std::optional<Lineage>& lineage) {
    join::Membership membership = lineage ? lineage->membership : join::Membership{};
    std::shared_ptr<Job> made = make_job(rank, size, allgather, settings, [&] {
        if (!lineage) membership.listener = join::Listener::open(settings, Log(settings.debug, rank));
        return membership.listener ? membership.listener->port() : uint16_t{0};
    });
    std::vector<int> members(static_cast<size_t>(size));
    std::iota(members.begin(), members.end(), 0);
    CommInfo info = info_of(std::move(made), Job::first_communicator, rank, std::move(members),
                            lineage ? name_of_grown(lineage->name) : "", settings);
    auto communicator = std::make_unique<Communicator>(std::move(info), settings);
    communicator->membership_ = std::move(membership);
    if (lineage) {
        communicator->parent_ranks_ = communicator->info().members;
        std::ranges::fill(std::span(communicator->parent_ranks_).subspan(static_cast<size_t>(lineage->members)), -1);
        communicator->engine_.set_timeout(lineage->set_up_timeout.value_or(settings.timeout));
    }
    Job& job = *communicator->info().job;
    try {
        const std::stop_callback on_cancel(cancelled, [&] { communicator->break_off(); });
        if (!lineage) communicator->publish_job();
        communicator->open_segment();
        communicator->exchange_rings();
        if (job.peer_table().any_gpu) communicator->open_device();
    } catch (const Error&) {
        // A rank that is merely slower gets it too, broken, since the others may go on to shrink it.
        if (!communicator->control_.broken() || !job.init_has_returned() || cancelled.stop_requested()) throw;
    }
    communicator->engine_.set_timeout(settings.timeout);
    job.note_return_of_init();
    return communicator;
}

// The barriers have every contact know the token before the file shows it, and the file exist before any init returns.
void Communicator::publish_job() {
    if (join::contact_ranks(info()).empty()) return;
    membership_.token = mix(info().job->peer_table().token, hash("join"));
    membership_.keeps_file = membership_.listener && membership_.listener->accept_token(membership_.token);
    synchronize();
    try {
        membership_.write_file(info());
    } catch (...) {
        fail(current_error(), "in init");
        throw engine_.failure();
    }
    synchronize();
}

// A first barrier makes the first links, so that a job that cannot talk fails here.
void Communicator::synchronize() {
    Call barrier(CallKind::init, engine_.host());
    engine_.run(barrier);
}

void Communicator::allgather(CallKind kind, Bytes mine, MutableBytes all) {
    Call gather(kind, engine_.host());
    gather.signature.count = mine.size();
    gather.input = mine;
    gather.output = all;
    engine_.run(gather);
}

// Lets network cards reach the call's large buffers of ordinary memory.
void Communicator::give_regions(Call& call) {
    if (call.on_gpu) return;
    const auto lacks_one = [](const Hold& hold, Bytes buffer) {
        return !hold && buffer.size() >= Region::smallest_transient;
    };
    if (lacks_one(call.output_hold, call.output)) call.output_hold = Region::for_one_call(call.output);
    if (!lacks_one(call.input_hold, call.input)) return;
    const bool in_place = call.input.data() == call.output.data() && call.input.size() == call.output.size();
    call.input_hold = in_place ? call.output_hold : Region::for_one_call(call.input);
}

void Communicator::fail(const Error& error, const char* where) {
    if (control_.broken()) return;
    Error cause = error;
    if_memory_allows(
        [&] { cause = Error(error.status(), "{} failed {}: {}", info().describe(rank()), where, error.what()); });
    control_.fail(cause);
}

std::unique_ptr<Communicator> Communicator::make_part(uint64_t id, std::vector<int> ranks, std::string name,
                                                      const Settings& settings) const {
    std::vector<int> members(ranks.size());
    std::ranges::transform(ranks, members.begin(), [this](int rank) { return info().member_of(rank); });
    const auto new_rank = static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin());
    CommInfo part_info = info_of(info().job, id, new_rank, std::move(members), std::move(name), settings);
    auto part = std::make_unique<Communicator>(std::move(part_info), settings);
    part->parent_ranks_ = std::move(ranks);
    part->segment_ = segment_;
    part->membership_ = membership_;
    part->place_ = place_;
    return part;
}

void Communicator::expect_part(uint64_t id) const {
    const Job::Lock lock = info().job->lock();
    info().job->expect(id);
}

// Other ranks may have made it all the same.
void Communicator::give_up_part(uint64_t id, comm_status_t status, const Error& cause) const {
    const ProcessInfo& self = info().process_of(rank());
    const Job::Lock lock = info().job->lock();
    info().job->or_disconnect([&] {
        info().job->never_made(
            id, {status, fmt::format("job rank {} ({}, pid {}) never got this communicator: {}",
                                     info().member_of(rank()), self.host_name.data(), self.pid, cause.what())});
    });
}

std::vector<int> Communicator::ranks_of_part(int color, std::span<const SplitChoice> all) const {
    const auto choice_of = [&](int rank) -> const SplitChoice& { return all[static_cast<size_t>(rank)]; };
    std::vector<int> ranks;
    for (int rank = 0; rank < size(); ++rank) {
        if (choice_of(rank).color == color) ranks.push_back(rank);
    }
    const AgreedSettings& of_first = choice_of(ranks.front()).agreed;
    for (const int rank : ranks) {
        if (choice_of(rank).agreed == of_first) continue;
        throw info().error(COMM_ERR_MISMATCH, of_first.difference(info().mention(ranks.front()), choice_of(rank).agreed,
                                                                  info().mention(rank)));
    }
    std::ranges::stable_sort(ranks, {}, [&](int rank) { return choice_of(rank).key; });
    return ranks;
}

// A part makes no link until it needs one, so a split without GPUs costs one small allgather.
std::unique_ptr<Communicator> Communicator::split(int color, int key, const Settings& settings) {
    const uint64_t id = mix(info().id, mix(++splits_, static_cast<uint64_t>(color)));
    std::unique_ptr<Communicator> part;
    bool any_gpu = false;
    try {
        if (color != COMM_NO_COLOR) expect_part(id);
        std::unique_ptr<segment::Ring> ring;
        const SplitChoice mine{color, key, settings.device, AgreedSettings::of(settings),
                               color == COMM_NO_COLOR ? RingOffer{} : offer_ring(settings, ring)};
        std::vector<SplitChoice> all(static_cast<size_t>(size()));
        allgather(CallKind::split, bytes_of(mine), std::as_writable_bytes(std::span(all)));
        if (color == COMM_NO_COLOR) return nullptr;

        std::vector<int> ranks = ranks_of_part(color, all);
        std::vector<RingOffer> offers(ranks.size());
        std::ranges::transform(ranks, offers.begin(), [&](int rank) { return all[static_cast<size_t>(rank)].ring; });
        any_gpu = std::ranges::any_of(ranks, [&](int rank) { return all[static_cast<size_t>(rank)].device >= 0; });
        part = make_part(id, std::move(ranks), name_of_part(info().name, color, splits_), settings);
        part->membership_.keeps_file = false;
        part->use_ring(std::move(ring), offers);
    } catch (...) {
        Error error = current_error();
        // Settings that differ fail the part's ranks alike, and leave this communicator usable.
        if (error.status() != COMM_ERR_MISMATCH) {
            fail(error, "in a split");
            error = engine_.failure();
        }
        if (color != COMM_NO_COLOR) give_up_part(id, error.status(), error);
        throw Error(error);
    }
    const AbortForwarding forwarding(control_, part->control_);
    if (any_gpu) part->open_device();
    return part;
}

std::unique_ptr<Communicator> Communicator::shrink(const Settings& settings) {
    if (std::exchange(shrunk_, true)) throw Error(COMM_ERR_ARGUMENT, "comm has been shrunk already");
    if (may_be_outgrown_) {
        throw info().error(
            COMM_ERR_PEER_LOST,
            fmt::format("{} cannot shrink: the job may have grown without it, since it failed at the end "
                        "of a grow ({})",
                        info().describe(rank()), control_.cause().what()));
    }
    const CallbackQueue::Waiting waiting;
    engine_.expect_failure();
    control_.fail(Error(COMM_ERR_ABORTED, "{} is shrinking the communicator", info().describe(rank())));
    if (stream_queue_) stream_queue_->stopper()->release();
    engine_.quiesce();
    const uint64_t id = mix(info().id, shrink_label);
    Survivors survivors;
    std::unique_ptr<Communicator> part;
    try {
        expect_part(id);
        survivors = control_.agree_on_survivors(settings.timeout);
        membership_.confirm_survivors(info(), survivors.ranks);
        part =
            make_part(id, {survivors.ranks.begin(), survivors.ranks.end()}, name_of_survivors(info().name), settings);
    } catch (...) {
        give_up_part(id, COMM_ERR_PEER_LOST, current_error());  // so that the others go on without this rank
        throw;
    }
    if (std::unique_ptr<Communicator> smaller = begin_shrunk(*part)) part = std::move(smaller);
    part->parent_completed_ = survivors.completed - settings_.first_call;
    return part;
}

std::unique_ptr<Communicator> Communicator::shrink_to(std::vector<int> ranks, const Settings& settings) {
    const CallbackQueue::Waiting waiting;
    const OnExit ended([this] { control_.end_shrink(); });
    // An allocation may wait for a stream that a failed call holds.
    if (stream_queue_) stream_queue_->stopper()->release();
    const OnExit hold_again([this] {
        if (stream_queue_) stream_queue_->stopper()->take_back_release();
    });
    const uint64_t id = control_.meet_survivors(ranks, settings.timeout);
    std::unique_ptr<Communicator> part;
    try {
        part = make_part(id, std::move(ranks), name_of_survivors(info().name), settings);
    } catch (...) {
        give_up_part(id, COMM_ERR_PEER_LOST, current_error());
        throw;
    }
    const AbortForwarding forwarding(control_, part->control_);
    part->membership_.update_file(part->info());
    part->set_up_alone();
    return part;
}

// A split prepares all this through the parent, which a shrink cannot use, nor a grow.
void Communicator::set_up_alone() {
    synchronize();
    exchange_rings();
    open_device();
}

// Returns what takes its place if a survivor has failed since the agreement, and otherwise null.
std::unique_ptr<Communicator> Communicator::begin_shrunk(Communicator& part) {
    const AbortForwarding forwarding(control_, part.control_);
    try {
        part.membership_.update_file(part.info());
        part.set_up_alone();
        return nullptr;
    } catch (const Error& error) {
        const comm_status_t status = error.status();
        // A rank whose memory, descriptors or GPU have failed it leaves, and the others go on.
        const bool leaves = (status == COMM_ERR_SYSTEM || status == COMM_ERR_DEVICE) && part.control_.broken_by_peer();
        if (!leaves && status != COMM_ERR_PEER_LOST && status != COMM_ERR_TIMEOUT && status != COMM_ERR_ABORTED) throw;
    }
    // Ranks that got through the barrier will shrink this same part, and find the rest there.
    std::unique_ptr<Communicator> smaller = part.shrink(part.settings_);
    for (int& rank : smaller->parent_ranks_) rank = part.parent_ranks_[static_cast<size_t>(rank)];
    return smaller;
}

void Communicator::break_off() {
    std::stop_source aborts = aborts_;
    engine_.expect_failure();
    control_.abort();  // a thread that this frees may destroy the communicator at once
    aborts.request_stop();
}

void Communicator::abort() {
    const std::shared_ptr<gpu::KernelStopper> stopper = stream_queue_ ? stream_queue_->stopper() : nullptr;
    const Duration timeout = settings_.timeout;
    break_off();
    if (!stopper) return;
    stopper->release();
    stopper->await_end(timeout);
}

// It queues nothing and takes no lock, since another thread may be blocked in a launch behind a stuck kernel.
void Communicator::revoke() {
    // A call that its caller has seen end, on a stream or by a request, may keep its driver a little longer.
    const Time deadline = Clock::now() + 500ms;
    if (!await_replays(deadline) || !engine_.withdraw(deadline)) return abort();
    aborts_.request_stop();
    if (!stream_queue_) return;
    gpu::KernelStopper& stopper = *stream_queue_->stopper();
    if (control_.withdrawn()) stopper.on_links_halted();  // no call is in flight
    stopper.release();
    stopper.await_end(settings_.timeout);
}

void Communicator::flush() {
    const OnExit follow([this] { follow_graphs(); });
    drain();
}

void Communicator::drain() {
    const CallbackQueue::Waiting waiting;
    stop_following_graphs();
    engine_.quiesce();
    // Calls can end, by a failure, while the thread that made them is still queueing their kernel.
    if (stream_queue_) static_cast<void>(std::scoped_lock(stream_queue_->launcher().mutex()));
    engine_.confirm();
}

void Communicator::close() {
    const CallbackQueue::Waiting waiting;
    drain();
    control_.leave(settings_.timeout);
}

}  // namespace comm
