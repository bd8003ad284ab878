#include "lib/communicator/communicator.hpp"

#include <algorithm>
#include <numeric>

namespace comm {
namespace {

constexpr uint64_t shrink_label = 0;

uint64_t digest_of_agreed(const Settings& settings) {
    return mix(hash(settings.algorithm), settings.reproducible ? 1 : 0);
}

}  // namespace

// What each rank brings to a split.
struct Communicator::SplitChoice {
    int32_t color;
    int32_t key;
    AgreedSettings agreed;
    RingOffer ring;
};

Communicator::Communicator(CommInfo info, const Settings& settings)
    : settings_(settings),
      recorder_(settings.first_call, digest_of_agreed(settings)),
      control_(std::move(info), recorder_),
      engine_(control_, recorder_, settings_) {}

Communicator::~Communicator() {
    if (ring_ && control_.broken()) ring_->revoke();
}

std::unique_ptr<Communicator> Communicator::init(int rank, int size, const Allgather& allgather,
                                                 const Settings& settings) {
    std::vector<int> members(static_cast<size_t>(size));
    std::iota(members.begin(), members.end(), 0);
    const auto its_gpu = settings.device < 0 ? std::nullopt : std::optional(gpu::pci_address(settings.device));
    CommInfo info{std::make_shared<Job>(rank, size, allgather, settings, its_gpu), 0, rank, std::move(members),
                  Log(settings.debug, rank)};
    auto communicator = std::make_unique<Communicator>(std::move(info), settings);
    communicator->open_segment();
    communicator->exchange_rings();
    communicator->open_device();
    return communicator;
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

// Ranks without a device take part in the probes of those that have one.
void Communicator::open_device() {
    const auto exchange = [this](Bytes mine, MutableBytes all) { allgather(CallKind::probe, mine, all); };
    try {
        auto proxy = settings_.device < 0 ? nullptr : std::make_unique<gpu::Proxy>(settings_.device, size());
        gpu::Tiers tiers(control_, settings_, proxy.get(), exchange);
        if (!proxy) return;
        stream_queue_ = std::make_unique<gpu::StreamQueue>(info(), std::move(proxy), std::move(tiers));
        engine_.attach(*stream_queue_);
    } catch (...) {
        fail(current_error(), "to set up its GPU");
        throw engine_.failure();
    }
}

void Communicator::place_with_gpu(Call& call) {
    // Without CUDA, the only GPU memory that it can know is the pool's.
    if (!stream_queue_) {
        throw Error(COMM_ERR_ARGUMENT,
                    "a buffer is on a GPU, but the communicator has no device (choose one before init)");
    }
    if (!stream_queue_->place(call) || is_message(call.signature.kind)) return;
    const size_t for_copy = call.input_copy ? input_copy_room(call) : 0;
    const size_t for_plan = engine_.collectives().plans().plan_apart(call)->slicing().scratch_bytes();
    const std::scoped_lock lock(stream_queue_->launch_mutex());
    std::byte* const scratch = stream_queue_->workspace().scratch(for_copy + for_plan);
    if (call.input_copy) call.input_copy->room = scratch;
    call.scratch = scratch + for_copy;
}

// Lets network cards reach the call's large buffers of ordinary memory.
void Communicator::give_regions(Call& call) {
    if (call.processor != &engine_.host()) return;
    const auto lacks_one = [](const Hold& hold, Bytes buffer) {
        return !hold && buffer.size() >= Region::smallest_transient;
    };
    if (lacks_one(call.output_hold, call.output)) call.output_hold = Region::for_one_call(call.output);
    if (!lacks_one(call.input_hold, call.input)) return;
    const bool in_place = call.input.data() == call.output.data() && call.input.size() == call.output.size();
    call.input_hold = in_place ? call.output_hold : Region::for_one_call(call.input);
}

void Communicator::fail(const Error& error, const char* where) {
    control_.fail(Error(error.status(), "{} failed {}: {}", info().describe(rank()), where, error.what()));
}

std::unique_ptr<Communicator> Communicator::make_part(uint64_t label, std::vector<int> ranks,
                                                      const Settings& settings) const {
    std::vector<int> members(ranks.size());
    std::ranges::transform(ranks, members.begin(), [this](int rank) { return info().member_of(rank); });
    const auto new_rank = static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin());
    CommInfo part_info{info().job, mix(info().id, label), new_rank, std::move(members), Log(settings.debug, new_rank)};
    auto part = std::make_unique<Communicator>(std::move(part_info), settings);
    part->parent_ranks_ = std::move(ranks);
    part->segment_ = segment_;
    part->place_ = place_;
    return part;
}

// A part makes no link until it needs one, so a split without GPUs costs one small allgather.
std::unique_ptr<Communicator> Communicator::split(int color, int key, const Settings& settings) {
    std::unique_ptr<segment::Ring> ring;
    const SplitChoice mine{color, key, AgreedSettings::of(settings),
                           color == COMM_NO_COLOR ? RingOffer{} : offer_ring(settings, ring)};
    std::vector<SplitChoice> all(static_cast<size_t>(size()));
    allgather(CallKind::split, bytes_of(mine), std::as_writable_bytes(std::span(all)));
    const uint64_t label = mix(++splits_, static_cast<uint64_t>(color));
    if (color == COMM_NO_COLOR) return nullptr;

    const auto choice_of = [&](int rank) -> const SplitChoice& { return all[static_cast<size_t>(rank)]; };
    std::vector<int> ranks;
    for (int rank = 0; rank < size(); ++rank) {
        if (choice_of(rank).color == color) ranks.push_back(rank);
    }
    for (const int rank : ranks) choice_of(rank).agreed.check(rank, choice_of(ranks.front()).agreed, ranks.front());
    std::ranges::stable_sort(ranks, {}, [&](int rank) { return choice_of(rank).key; });
    std::unique_ptr<Communicator> part;
    try {
        std::vector<RingOffer> offers;
        for (const int rank : ranks) offers.push_back(choice_of(rank).ring);
        part = make_part(label, std::move(ranks), settings);
        part->use_ring(std::move(ring), offers);
    } catch (...) {
        fail(current_error(), "in a split");
        throw engine_.failure();
    }
    part->open_device();
    return part;
}

std::unique_ptr<Communicator> Communicator::shrink(const Settings& settings) {
    if (std::exchange(shrunk_, true)) throw Error(COMM_ERR_ARGUMENT, "comm has been shrunk already");
    const CallbackQueue::Waiting waiting;
    engine_.expect_failure();
    control_.fail(Error(COMM_ERR_ABORTED, "{} is shrinking the communicator", info().describe(rank())));
    engine_.quiesce();
    const Survivors survivors = control_.agree_on_survivors(settings.timeout);
    auto part = make_part(shrink_label, {survivors.ranks.begin(), survivors.ranks.end()}, settings);
    if (std::unique_ptr<Communicator> smaller = begin_shrunk(*part)) part = std::move(smaller);
    part->parent_completed_ = survivors.completed - settings_.first_call;
    return part;
}

// Returns what takes its place if a survivor has failed since the agreement, and otherwise null.
std::unique_ptr<Communicator> Communicator::begin_shrunk(Communicator& part) {
    control_.forward_aborts_to(&part.control_);
    const OnExit stop_forwarding([this] { control_.forward_aborts_to(nullptr); });
    try {
        part.synchronize();
        part.exchange_rings();
        part.open_device();
        return nullptr;
    } catch (const Error& error) {
        const bool lost = error.status() == COMM_ERR_PEER_LOST || error.status() == COMM_ERR_TIMEOUT;
        if (!lost && error.status() != COMM_ERR_ABORTED) throw;
    }
    // Ranks that got through the barrier will shrink this same part, and find the rest there.
    std::unique_ptr<Communicator> smaller = part.shrink(part.settings_);
    for (int& rank : smaller->parent_ranks_) rank = part.parent_ranks_[static_cast<size_t>(rank)];
    return smaller;
}

void Communicator::abort() {
    engine_.expect_failure();
    control_.abort();  // last, since a thread that this frees may destroy the communicator at once
}

void Communicator::close() {
    const CallbackQueue::Waiting waiting;
    engine_.quiesce();
    // Calls can end, by a failure, while the thread that made them is still queueing their kernel.
    if (stream_queue_) static_cast<void>(std::scoped_lock(stream_queue_->launch_mutex()));
    engine_.confirm();
    control_.leave(settings_.timeout);
}

}  // namespace comm
