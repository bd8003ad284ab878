#include "tests/gpu/model/job.hpp"

#include <list>
#include <thread>

#include "tests/gpu/host_block.hpp"

namespace gpu::model {

using namespace comm;
using namespace comm::gpu;
using namespace comm::gpu::kernel;
using Where = std::source_location;

namespace {

constexpr size_t element = sizeof(uint64_t);
constexpr size_t actors_per_rank = 9;  // its host, and its blocks

uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// Whose code this thread runs.
struct Running {
    Job* job = nullptr;
    Job::Rank* rank = nullptr;
};
Running& running() {
    thread_local Running present;
    return present;
}

}  // namespace

struct Block : HostThreads {
    static unsigned char* reach(uint64_t address, size_t /*bytes*/) {
        return reinterpret_cast<unsigned char*>(address);  // NOLINT(performance-no-int-to-ptr)
    }

    template <class T>
    static T load(const T& from) {
        if (!is_weak()) return HostMemory::load(from);
        T value;
        memory().load(&from, &value, sizeof value);
        return value;
    }
    template <class T>
    static void store(T& to, T value) {
        count_bytes(&to, sizeof to);
        is_weak() ? memory().store(&to, &value, sizeof value) : HostMemory::store(to, value);
    }
    static uint64_t read(const uint64_t& word) { return is_weak() ? memory().read(word) : HostMemory::read(word); }
    static void write(uint64_t& word, uint64_t value) {
        count_bytes(&word, sizeof word);
        is_weak() ? memory().write(word, value) : HostMemory::write(word, value);
    }
    static Packets read(const Packets& from) { return {{read(from.words[0]), read(from.words[1])}}; }
    static void write(Packets& to, Packets value) {
        write(to.words[0], value.words[0]);
        write(to.words[1], value.words[1]);
    }

    template <Scope scope>
    static uint64_t acquire(const uint64_t& word, Where at = Where::current()) {
        if (!is_weak()) return HostMemory::acquire<scope>(word);
        const uint64_t value = memory().read(word, {{scope, {Fence::Kind::acquire, at}}});
        return running().job->options_.without_credit_waits && is_credit(word) ? UINT32_MAX : value;
    }
    template <Scope scope>
    static void release(uint64_t& word, uint64_t value, Where at = Where::current()) {
        count_bytes(&word, sizeof word);
        if (!is_weak()) return HostMemory::release<scope>(word, value);
        memory().write(word, value, {{scope, {Fence::Kind::release, at}}});
    }
    static uint64_t count_in(uint64_t& word, Where at = Where::current()) {
        if (!is_weak()) return HostMemory::count_in(word);
        return memory().increment(word, {Scope::gpu, {Fence::Kind::acquire, at}},
                                  {Scope::gpu, {Fence::Kind::release, at}});
    }
    static void fence(Where at = Where::current()) {
        is_weak() ? memory().total_fence({Fence::Kind::total, at}) : HostMemory::fence();
    }

private:
    static bool is_weak() { return running().job->weak_; }
    static MemoryModel& memory() { return running().job->memory_; }
    static bool is_credit(const uint64_t& word);
    static void count_bytes(const void* to, size_t bytes);
};

}  // namespace gpu::model

// The other types would only lengthen the build.
template <>
inline void comm::gpu_kernels::transfer<gpu::model::Block>(const Transfer& job, Share share) {
    using Block = ::gpu::model::Block;
    job.reduces ? reduce_as<Block, COMM_UINT64, COMM_UINT64>(job, share) : copy<Block>(job, share);
}

namespace gpu::model {

struct Job::Rank {
    struct Launch {
        std::shared_ptr<const WrittenProgram> program;
        // The host's part, once the launch is the monitor's. Says whether it is over.
        std::function<bool()> host{};
    };
    struct Resident {
        Resident(uint32_t index, uint32_t count, const KernelArguments& arguments)
            : block{{index, count}}, runner(block, state, arguments) {}

        BlockState state{};
        Block block;
        BlockRunner<Block> runner;
        int stalled = 0;  // for so many turns
    };

    [[nodiscard]] KernelArguments arguments_of(const Launch& launch) const {
        KernelArguments written{.rows = 1, .lanes = launch.program->lanes, .payload = {}};
        const Row row{address_of(device.get()), address_of(launch.program->words.data()),
                      static_cast<uint32_t>(launch.program->bytes().size()), 0, static_cast<uint16_t>(written.lanes)};
        copy_bytes(mutable_bytes_of(written.payload), bytes_of(row));
        return written;
    }

    size_t number = 0;
    Places places;
    Mapping arena{Geometry::arena_bytes};
    Mapping scratch{20 * mib};
    std::unique_ptr<DeviceState> device = std::make_unique<DeviceState>();
    std::unique_ptr<PinnedState> pinned = std::make_unique<PinnedState>();
    Monitor monitor{*pinned};
    WorkQueue work_queue{monitor};
    std::array<Numbers, buffers> data;
    Tallies unsent;
    uint64_t collectives = 0;
    uint64_t ticks = 0;
    bool alive = true;

    std::vector<Launch> launches;
    size_t ended = 0;  // on the GPU
    KernelArguments arguments{};
    uint32_t blocks = 0;  // of the running kernel; 0 for none
    uint32_t started = 0;
    std::list<Resident> resident;
    Clock stream{};        // all that the next kernel follows
    Clock ended_blocks{};  // of the running one
};

bool Block::is_credit(const uint64_t& word) {
    const auto& channels = reinterpret_cast<const ArenaFlags*>(running().rank->arena.bytes().data())->channels;
    const uint64_t offset = address_of(&word) - address_of(&channels);
    return offset < sizeof channels && offset % sizeof(ChannelFlags) == offsetof(ChannelFlags, credit);
}

void Block::count_bytes(const void* to, size_t bytes) {
    for (const auto& rank : running().job->ranks_) {
        if (rank.get() != running().rank &&
            address_of(to) - address_of(rank->arena.bytes().data()) < Geometry::arena_bytes)
            running().job->bytes_between_gpus_.fetch_add(bytes, std::memory_order_relaxed);
    }
}

Job::Job(const Options& options) : options_(options), random_(options.seed), memory_(options.seed, options.removed) {
    const auto size = static_cast<uint32_t>(options.ranks);
    const Geometry geometry = options.small_slots ? Geometry{size, 256, 512} : Geometry::of(size);
    Setup setup{.pinned = 0, .arenas = {}, .place = 0, .geometry = geometry};
    for (uint32_t place = 0; place < size; ++place) {
        Rank& rank = *ranks_.emplace_back(std::make_unique<Rank>());
        rank.number = place;
        rank.places = {.ranks = {}, .geometry = geometry, .own = place, .shared = (uint64_t{1} << size) - 1};
        for (int peer = 0; std::cmp_less(peer, size); ++peer) rank.places.ranks.push_back(peer);
        for (Numbers& numbers : rank.data) {
            numbers.resize(options.buffer_count);
            std::ranges::generate(numbers, std::ref(random_));
        }
        expected_.push_back(rank.data);
        setup.arenas[place] = address_of(rank.arena.bytes().data());
    }
    for (const auto& rank : ranks_) {
        setup.place = rank->places.own;
        setup.pinned = address_of(rank->pinned.get());
        rank->device->sequences.setup = setup;
    }
}

Job::~Job() = default;

void Job::add_calls(const Step& step, size_t rank, std::vector<std::unique_ptr<Call>>& calls) {
    Rank& own = *ranks_[rank];
    const size_t size = ranks_.size();
    const auto add = [&](CallKind kind, size_t root, size_t inputs, size_t outputs) -> Call& {
        Call& call = *calls.emplace_back(std::make_unique<Call>(kind, processor_));
        call.signature = {step.count, static_cast<int32_t>(root), kind, COMM_UINT64, COMM_SUM};
        call.on_stream = call.on_gpu = call.gpu_reaches_output = true;
        call.input = std::as_bytes(std::span(own.data.at(step.from)).first(inputs * step.count));
        call.output = std::as_writable_bytes(std::span(own.data.at(step.to)).first(outputs * step.count));
        return call;
    };
    const auto root = static_cast<size_t>(step.root);
    if (step.kind == CallKind::send) {
        add(CallKind::send, (rank + root) % size, 1, 0);
        add(CallKind::recv, (rank + size - root) % size, 0, 1);
        return;
    }
    const bool takes_blocks = step.kind == CallKind::reduce_scatter || step.kind == CallKind::alltoall;
    const bool gives_blocks = step.kind == CallKind::allgather || step.kind == CallKind::alltoall;
    const bool has_output = step.kind != CallKind::reduce || rank == root;
    Call& call = add(step.kind, has_root(step.kind) ? root : 0, takes_blocks ? size : 1,
                     !has_output    ? 0
                     : gives_blocks ? size
                                    : 1);
    if (step.kind == CallKind::alltoall && step.from == step.to) call.input_copy = std::make_unique<InputCopy>();

    ExecutionPlan planned;
    planned.schedule.reset(static_cast<int>(rank), static_cast<int>(size));
    const Shape shape{.collective = step.kind,
                      .bytes = step.count * element,
                      .element = element,
                      .root = call.signature.root,
                      .inputs = {},
                      .outputs = {}};
    const Topology topology(std::vector<int>(size), between_gpus, between_gpus, 1);
    planned.prepare(plan(shape, topology, {.algorithm = step.algorithm, .gpus = Gpus::sharing}, planned.schedule));
    call.device_plan = std::make_shared<DevicePlan>(call, std::move(planned), own.places);
    if (call.device_plan->scratch_bytes > 0) call.scratch = own.scratch.bytes().data();
}

void Job::queue(Rank& rank, std::span<const std::unique_ptr<Call>> calls, int times) {
    std::vector<const Call*> plain;
    for (const auto& call : calls) plain.push_back(call.get());
    // As in the library, a graph's program has none of the host's calls in it.
    if (times > 1)
        rank.launches.push_back(
            {std::make_shared<WrittenProgram>(write_program({}, std::exchange(rank.unsent, {}), rank.places))});
    const auto program =
        std::make_shared<WrittenProgram>(write_program(plain, std::exchange(rank.unsent, {}), rank.places));
    for (; times > 0; --times) {
        rank.launches.push_back({program});
        rank.ticks += program->header().ticks;
        rank.collectives += program->header().collectives.size;
    }
}

void Job::launch(std::span<const Step> group, int times) {
    for (const auto& rank : ranks_) {
        std::vector<std::unique_ptr<Call>> calls;
        for (const Step& step : group) add_calls(step, rank->number, calls);
        queue(*rank, calls, times);
    }
    for (; times > 0; --times) {
        for (const Step& step : group) apply(step);
    }
}

// The obvious way to the same results.
void Job::apply(const Step& step) {
    const auto before = expected_;
    const size_t size = ranks_.size();
    const auto root = static_cast<size_t>(step.root);
    for (size_t rank = 0; rank < size; ++rank) {
        const auto input = [&](size_t of, size_t index) { return before[of].at(step.from).at(index); };
        const auto sum = [&](size_t ranks, size_t index) {
            uint64_t total = 0;
            for (size_t of = 0; of < ranks; ++of) total += input(of, index);
            return total;
        };
        Numbers& out = expected_[rank].at(step.to);
        for (size_t i = 0; i < step.count; ++i) {
            if (step.kind == CallKind::allreduce || (step.kind == CallKind::reduce && rank == root))
                out[i] = sum(size, i);
            if (step.kind == CallKind::scan) out[i] = sum(rank + 1, i);
            if (step.kind == CallKind::reduce_scatter) out[i] = sum(size, rank * step.count + i);
            if (step.kind == CallKind::broadcast) out[i] = input(root, i);
            if (step.kind == CallKind::send) out[i] = input((rank + size - root) % size, i);
            for (size_t peer = 0; peer < size; ++peer) {
                if (step.kind == CallKind::allgather) out[peer * step.count + i] = input(peer, i);
                if (step.kind == CallKind::alltoall) out[peer * step.count + i] = input(peer, rank * step.count + i);
            }
        }
    }
}

void Job::launch_with_host_memory(const Step& step, size_t host_rank) {
    for (const auto& one : ranks_) {
        Rank& rank = *one;
        std::vector<std::unique_ptr<Call>> calls;
        add_calls(step, rank.number, calls);
        if (rank.number == host_rank) {
            calls.front()->on_stream = false;
            add_to(rank.unsent, *calls.front(), rank.places);
            ++rank.collectives;
            continue;
        }
        const uint64_t staged = Verdict::of(rank.ticks + 1, true);
        queue(rank, calls, 1);
        // The host rank posts its notice once its own kernels before the call have ended.
        rank.launches.back().host = [&rank, &other = *ranks_[host_rank], staged, count = rank.collectives,
                                     before = ranks_[host_rank]->launches.size()] {
            if (other.monitor.retired_launches() < before) return false;
            join(running().job->memory_.clock_of(rank.number * actors_per_rank),
                 running().job->memory_.clock_of(other.number * actors_per_rank));
            tell(rank.pinned->staged_collectives[other.number], count);
            if (rank.monitor.verdict(collective_sequence) != staged) return false;
            rank.work_queue.skip();
            return true;
        };
    }
}

void Job::launch_commands(size_t number, unsigned lanes) {
    Rank& rank = *ranks_.at(number);
    constexpr size_t count = 64;
    constexpr size_t shift = 2;  // so that a lane reads what another has written
    for (size_t from = 0; from + 1 < buffers; ++from)
        std::ranges::copy(std::span(expected_[number][from]).subspan(shift * HostThreads::threads, count),
                          expected_[number][from + 1].begin());
    rank.launches.push_back(
        {std::make_shared<WrittenProgram>(program_for_commands(lanes)), [&rank] {
             for (size_t from = 0; from + 1 < buffers; ++from) {
                 rank.work_queue.copy(
                     std::as_writable_bytes(std::span(rank.data[from + 1])).data(),
                     std::as_bytes(std::span(rank.data[from]).subspan(shift * HostThreads::threads, count)));
             }
             rank.work_queue.close();
             return true;
         }});
}

void Job::skip_pieces(uint64_t pieces) {
    for (const auto& rank : ranks_) {
        for (uint32_t lane = 0; lane < most_lanes; ++lane) {
            for (size_t peer = 0; peer < ranks_.size(); ++peer) {
                rank->device->lanes[lane].sent[0][peer] += pieces;
                rank->device->lanes[lane].received[0][peer] += pieces;
                uint64_t& credit =
                    reinterpret_cast<ArenaFlags*>(rank->arena.bytes().data())->channels[0][lane][peer].credit;
                memory_.write(credit, credit + pieces);
            }
        }
    }
}

// Blocks start in their order, and one that is resident may stall for long.
void Job::take_gpu_turn(Rank& rank) {
    if (rank.blocks == 0) {
        if (rank.ended == rank.launches.size()) return;
        rank.arguments = rank.arguments_of(rank.launches[rank.ended]);
        rank.blocks = std::min(rank.arguments.lanes, options_.most_blocks);
        rank.started = 0;
    }
    const auto actor_of = [&](uint32_t block) { return rank.number * actors_per_rank + 1 + block; };
    if (rank.started < rank.blocks && rank.resident.size() < options_.most_resident) {
        join(memory_.clock_of(actor_of(rank.started)), rank.stream);
        rank.resident.emplace_back(rank.started++, rank.blocks, rank.arguments);
    }
    const auto chosen = std::next(rank.resident.begin(), static_cast<ptrdiff_t>(random_() % rank.resident.size()));
    if (chosen->stalled == 0 && random_() % 50 == 0) chosen->stalled = static_cast<int>(random_() % 40);
    if (chosen->stalled > 0) return void(--chosen->stalled);

    running() = {this, &rank};
    memory_.begin_turn(actor_of(chosen->block.index()), rank.number);
    if (chosen->runner.take_turn() != Turn::over) return;
    join(rank.ended_blocks, memory_.clock_of(actor_of(chosen->block.index())));
    rank.resident.erase(chosen);
    if (rank.started < rank.blocks || !rank.resident.empty()) return;
    rank.stream = rank.ended_blocks;
    rank.blocks = 0;
    ++rank.ended;
}

// The library's host code knows nothing of the model, so what it reads and writes is passed on here.
void Job::take_host_turn(Rank& rank, const std::function<void()>& action) {
    PinnedState& pinned = *rank.pinned;
    running() = {this, &rank};
    memory_.begin_turn(rank.number * actors_per_rank, SIZE_MAX);
    memory_.acquire_latest(pinned.finished);
    memory_.acquire_latest(pinned.verdicts[collective_sequence]);
    for (const LaneReport& lane : std::span(pinned.lanes).first(8)) memory_.acquire_latest(lane.commands);
    std::vector<std::pair<uint64_t*, uint64_t>> words{
        {&pinned.abort, pinned.abort}, {&pinned.issued, pinned.issued}, {&pinned.retired, pinned.retired}};
    for (uint64_t& word : std::span(pinned.staged_collectives).first(ranks_.size())) words.emplace_back(&word, word);

    if (action) {
        action();
    } else if (const uint64_t index = rank.monitor.retired_launches(); rank.monitor.recording_of(index + 1)) {
        Rank::Launch& launch = rank.launches.at(index);
        rank.monitor.begin(launch.program->lanes);
        if (launch.host && launch.host()) launch.host = nullptr;
        rank.work_queue.advance();
        if (rank.monitor.has_succeeded() && rank.work_queue.idle()) rank.monitor.retire();
    }

    for (uint64_t position = words[1].second; position < pinned.issued; ++position) {
        uint64_t& word = pinned.ring[position % PinnedState::ring_size];
        const uint64_t value = std::exchange(word, 0);
        memory_.store(&word, &value, sizeof value);
    }
    for (const auto& [word, before] : words) {
        if (*word != before)
            memory_.write(*word, std::exchange(*word, before),
                          {{Scope::system, {Fence::Kind::release, Where::current()}}});
    }
}

bool Job::has_ended() const {
    return std::ranges::all_of(ranks_, [](const auto& rank) {
        const bool followed = rank->monitor.retired_launches() == rank->ended || rank->pinned->abort != 0;
        return !rank->alive || (rank->ended == rank->launches.size() && followed);
    });
}

bool Job::run(const std::function<bool()>& done) {
    constexpr int most_turns = 400'000;
    for (int turn = 0; turn < most_turns && !memory_.has_raced(); ++turn) {
        if (done ? done() : has_ended()) return true;
        Rank& rank = *ranks_[random_() % ranks_.size()];
        if (rank.alive) random_() % 8 == 0 ? take_host_turn(rank) : take_gpu_turn(rank);
    }
    return false;
}

void Job::run_as_threads() {
    weak_ = false;
    const auto run_block = [this](Rank& rank, uint32_t index, uint32_t count, const KernelArguments& arguments) {
        running() = {this, &rank};
        const auto resident = std::make_unique<Rank::Resident>(index, count, arguments);
        for (Turn turn = Turn::busy; turn != Turn::over; turn = resident->runner.take_turn()) {
            if (turn == Turn::idle) std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    };
    std::vector<std::jthread> streams;
    for (const auto& one : ranks_) {
        streams.emplace_back([&, &rank = *one] {
            for (; rank.ended < rank.launches.size(); ++rank.ended, rank.monitor.retire()) {
                const KernelArguments arguments = rank.arguments_of(rank.launches[rank.ended]);
                const uint32_t count = std::min(arguments.lanes, options_.most_blocks);
                std::vector<std::jthread> blocks;
                for (uint32_t index = 0; index < count; ++index)
                    blocks.emplace_back(run_block, std::ref(rank), index, count, std::cref(arguments));
            }
        });
    }
}

void Job::kill(size_t rank) { ranks_.at(rank)->alive = false; }

void Job::abort() {
    for (const auto& rank : ranks_)
        take_host_turn(*rank, [&] { tell(rank->pinned->abort, static_cast<uint64_t>(Abort::fill)); });
}

bool Job::stop(size_t number) {
    Rank& rank = *ranks_.at(number);
    take_host_turn(rank, [&] { tell(rank.pinned->abort, static_cast<uint64_t>(Abort::stop)); });
    memory_.total_fence({Fence::Kind::total, Where::current()});
    const uint64_t next = rank.ended + 1;
    return memory_.read(rank.pinned->log[next % PinnedState::log_size]) == PinnedState::entry(next, 0);
}

bool Job::is_right() {
    if (!has_ended()) return false;
    for (const auto& rank : ranks_) {
        if (weak_) take_host_turn(*rank, [] {});
        for (size_t index = 0; index < buffers; ++index) {
            Numbers seen = rank->data[index];
            if (weak_) memory_.load(rank->data[index].data(), seen.data(), seen.size() * element);
            if (seen != expected_[rank->number][index]) return false;
        }
    }
    return !memory_.has_raced();
}

const Numbers& Job::buffer(size_t rank, size_t index) const { return ranks_.at(rank)->data.at(index); }
uint64_t Job::ended_launches(size_t rank) const { return ranks_.at(rank)->ended; }

}  // namespace gpu::model
