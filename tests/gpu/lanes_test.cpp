// The kernel's protocols, under seeded schedules on weak memory. See model/.
#include <doctest/doctest.h>

#include <filesystem>
#include <fstream>
#include <regex>

#include "tests/gpu/model/job.hpp"

namespace gpu::model {
namespace {

using enum CallKind;

// Any collective by any of its algorithms, on buffers that earlier steps have written.
Step any_collective(std::mt19937_64& random, const Options& options) {
    Step step{.kind = std::array{allreduce, allreduce, reduce, broadcast, allgather, reduce_scatter, alltoall, scan}.at(
                  random() % 8)};
    const std::vector<std::string_view> algorithms = comm::algorithm_names(step.kind);
    step.algorithm = algorithms[random() % algorithms.size()].data();
    step.count = random() % (options.buffer_count / options.ranks) >> (random() % 2 * (random() % 8));
    step.root = static_cast<int>(random() % options.ranks);
    step.from = random() % Job::buffers;
    const bool may_be_in_place = step.kind != allgather && step.kind != reduce_scatter;
    step.to = (step.from + (may_be_in_place ? random() % 2 : 1)) % Job::buffers;
    return step;
}

// Single calls, groups, messages and replays, with now and then a call in which one rank has host memory.
void launch_mixture(Job& job, const Options& options, int launches, bool with_hosts) {
    std::mt19937_64 random(options.seed);
    while (launches-- > 0) {
        std::vector<Step> group;
        if (random() % 4 == 0) {
            group.push_back({.kind = send,
                             .count = random() % options.buffer_count,
                             .from = 2,
                             .to = 3,
                             .root = static_cast<int>(random() % options.ranks)});
            group.push_back({.kind = allreduce, .count = random() % 500, .from = 0, .to = 1});
        } else {
            for (size_t calls = random() % 3 == 0 ? 3 : 1; calls > 0; --calls)
                group.push_back(any_collective(random, options));
        }
        if (with_hosts && random() % 3 == 0)
            job.launch_with_host_memory({.count = 1 + random() % 8}, random() % options.ranks);
        job.launch(group, random() % 4 == 0 ? 2 : 1);
    }
}

bool mixture_is_right(Job& job, const Options& options) {
    launch_mixture(job, options, 8, true);
    job.launch_commands(0, 3);
    return job.run() && job.is_right();
}

// Packets that were sent early to ranks which never read them must not pass for the next call's.
bool retraction_is_right(Job& job, const Options& /*options*/) {
    for (size_t round = 0; round < 12; ++round) {
        job.launch_with_host_memory({.count = 2, .from = 2, .to = 3}, 0);
        job.launch(std::array{Step{.count = 2, .from = round % 2, .to = 1 - round % 2}});
    }
    return job.run() && job.is_right();
}

// The root of a chain needs nothing of the others but their credits.
bool pipeline_is_right(Job& job, const Options& options) {
    job.launch(std::array{Step{.kind = send, .count = options.buffer_count, .from = 2, .to = 3, .root = 1}});
    job.launch(std::array{Step{.kind = broadcast, .count = options.buffer_count, .algorithm = "chain"}}, 3);
    return job.run() && job.is_right();
}

bool is_filled(const Numbers& numbers, size_t count) {
    return std::ranges::count(std::span(numbers).first(count), UINT64_MAX) == static_cast<ptrdiff_t>(count);
}

// The kernel starts about when the abort gives up on it.
bool stop_is_heeded(Job& job, const Options& options) {
    job.kill(1);
    job.launch(std::array{Step{.count = 10}});
    job.abort();
    const Numbers before = job.buffer(0, 1);
    job.run([turns = options.seed % 8]() mutable { return turns-- == 0; });
    const bool has_ended = job.ended_launches(0) == 1;
    const bool waits = job.stop(0);
    return job.run() && (has_ended || waits || job.buffer(0, 1) == before);
}

using Scenario = bool (*)(Job&, const Options&);
constexpr std::array<Scenario, 4> scenarios{stop_is_heeded, retraction_is_right, pipeline_is_right, mixture_is_right};
constexpr uint64_t seeds = 12;

// Whether any scenario goes wrong with any seed.
bool goes_wrong(Options options, std::set<Fence>* fences = nullptr) {
    for (options.seed = 1; options.seed <= seeds; ++options.seed) {
        options.most_blocks = options.seed % 4 == 0 ? 2 : 8;
        for (const Scenario scenario : scenarios) {
            Job job(options);
            if (!scenario(job, options)) return true;
            if (fences != nullptr) fences->insert(job.memory().fences().begin(), job.memory().fences().end());
        }
    }
    return false;
}

std::string name_of(const std::filesystem::path& file, unsigned line) {
    return file.filename().string() + ":" + std::to_string(line);
}

std::set<std::string> fences_in_source() {
    const std::regex fence(R"(Block::(template (acquire|release)<|count_in\(|fence\())");
    std::set<std::string> found;
    for (const auto& file : std::filesystem::directory_iterator(KERNEL_SOURCES)) {
        std::ifstream text(file.path());
        unsigned number = 1;
        for (std::string line; std::getline(text, line); ++number) {
            if (std::regex_search(line, fence)) found.insert(name_of(file.path(), number));
        }
    }
    return found;
}

TEST_CASE("the kernel is right on weak memory, and wrong without any one of its fences" * doctest::test_suite("weak")) {
    std::set<Fence> fences;
    REQUIRE(!goes_wrong({}, &fences));
    std::set<std::string> removed;
    for (const Fence& fence : fences) {
        if (fence.file.find("lib/gpu/kernel/") == std::string::npos) continue;
        removed.insert(name_of(fence.file, fence.line));
        CHECK_MESSAGE(goes_wrong({.removed = fence}), name_of(fence.file, fence.line), " is not needed");
    }
    CHECK((removed == fences_in_source()));
}

TEST_CASE("the kernel is wrong if it does not wait for credits" * doctest::test_suite("weak")) {
    CHECK(goes_wrong({.without_credit_waits = true}));
}

TEST_CASE("a collective needs only one of its lanes to be resident at a time" * doctest::test_suite("weak")) {
    for (uint64_t seed = 1; seed <= 12; ++seed) {
        const Options options{.ranks = 2 + seed % 3,
                              .seed = seed,
                              .buffer_count = 1000,
                              .most_resident = 1 + static_cast<unsigned>(seed % 2)};
        Job job(options);
        std::mt19937_64 random(seed);
        for (int calls = 0; calls < 6; ++calls) {
            Step step = any_collective(random, options);
            step.count = std::min<size_t>(step.count, 8 * 256 / sizeof(uint64_t));  // a block for each lane
            job.launch(std::array{step});
        }
        REQUIRE_MESSAGE((job.run() && job.is_right()), "seed ", seed);
    }
}

TEST_CASE("a packet is not taken for new when its epoch comes round again" * doctest::test_suite("weak")) {
    for (uint64_t seed = 1; seed <= 8; ++seed) {
        Job job({.ranks = 2, .seed = seed});
        const auto exchange = [&](size_t count, int pieces) {
            for (int piece = 0; piece < pieces; ++piece)
                job.launch(std::array{Step{.count = count, .from = 0, .to = 0}});
            REQUIRE(job.run());
        };
        // Pieces 4 and 5 clear the two buffers, and so do those that are a multiple of 2^30 later.
        exchange(2, 6);
        exchange(32, 2);
        job.skip_pieces((1U << 30) - 4);
        exchange(2, 4);
        job.skip_pieces((1U << 30) - 4);
        exchange(2, 2);
        exchange(32, 2);
        CHECK(job.is_right());
    }
}

TEST_CASE("when a rank dies, every output that is not right is filled" * doctest::test_suite("weak")) {
    int filled = 0;
    int right = 0;
    for (uint64_t seed = 1; seed <= 24; ++seed) {
        constexpr size_t count = 600;
        Job job({.seed = seed, .most_blocks = seed % 2 == 0 ? 2U : 8U});
        job.launch(std::array{Step{.count = count, .from = 0, .to = 1, .algorithm = "ring"},
                              Step{.kind = broadcast, .count = count, .from = 1, .to = 2, .algorithm = "chain"}});
        job.launch(std::array{Step{.kind = send, .count = count, .from = 2, .to = 3, .root = 1}});
        job.run([turns = seed * 250]() mutable { return turns-- == 0; });
        job.kill(seed % 3);
        job.abort();
        REQUIRE(job.run());
        for (const size_t rank : {(seed + 1) % 3, (seed + 2) % 3}) {
            for (const size_t output : {1U, 2U, 3U}) {
                const bool is_right = job.buffer(rank, output) == job.expected(rank, output);
                REQUIRE_MESSAGE((is_right || is_filled(job.buffer(rank, output), count)), "seed ", seed);
                ++(is_right ? right : filled);
            }
        }
    }
    CHECK(filled > 10);
    CHECK(right > 10);
}

TEST_CASE("lanes that are threads do not race") {
    for (const size_t ranks : {2U, 3U}) {
        const Options options{.ranks = ranks, .seed = ranks, .buffer_count = 20'000, .most_blocks = 4};
        Job job(options);
        launch_mixture(job, options, 12, false);
        job.run_as_threads();
        CHECK(job.is_right());
    }
}

TEST_CASE("the bytes between GPUs are within 5% of the algorithm's least, and twice that in packets" *
          doctest::test_suite("weak")) {
    constexpr size_t ranks = 8;
    struct Case {
        Step step;
        double blocks;  // that all ranks together must send, each of the call's count
        double factor;
    };
    constexpr size_t large = 1 << 18;
    for (const Case& one :
         {Case{{.count = large}, 2 * (ranks - 1), 1}, Case{{.kind = broadcast, .count = large}, ranks - 1, 1},
          Case{{.kind = reduce, .count = large}, (ranks - 1) * (1 + 1.0 / ranks), 1},  // scatters, then gathers
          Case{{.kind = allgather, .count = large / ranks}, ranks * (ranks - 1), 1},
          Case{{.kind = reduce_scatter, .count = large / ranks}, ranks * (ranks - 1), 1},
          Case{{.kind = alltoall, .count = large / ranks}, ranks * (ranks - 1), 1},
          Case{{.kind = send, .count = large, .root = 1}, ranks, 1}, Case{{.count = 256}, ranks * (ranks - 1), 2},
          Case{{.kind = allgather, .count = 256}, ranks * (ranks - 1), 2},
          Case{{.kind = send, .count = 256, .root = 1}, ranks, 2}}) {
        Job job({.ranks = ranks,
                 .buffer_count = one.step.count * (one.step.count == large ? 1 : ranks),
                 .small_slots = false,
                 .most_blocks = 2});
        job.launch(std::array{one.step});
        job.run_as_threads();
        CHECK(job.is_right());
        const double least = one.blocks * static_cast<double>(one.step.count * sizeof(uint64_t));
        INFO(comm::name_of(one.step.kind), " of ", one.step.count);
        CHECK(static_cast<double>(job.bytes_between_gpus()) >= least);
        CHECK(static_cast<double>(job.bytes_between_gpus()) <= 1.05 * one.factor * least);
    }
}

}  // namespace
}  // namespace gpu::model
