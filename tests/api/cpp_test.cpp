#include <array>
#include <comm/comm.hpp>
#include <future>
#include <numeric>
#include <vector>

#include "tests/harness/ranks.hpp"

using comm::Communicator;
using doctest::Contains;
using harness::Process;
using Ints = std::vector<int>;
using Sizes = std::vector<size_t>;

static_assert(comm::dtype_of<long long> == COMM_INT64 && comm::dtype_of<unsigned short> == COMM_UINT16);
static_assert(comm::dtype_of<bool> == COMM_BOOL && comm::dtype_of<comm::BFloat16> == COMM_BFLOAT16);
static_assert(!comm::dtype_of<long double> && !comm::dtype_of<int*>);
static_assert(comm::Input<const Ints&> && comm::Output<std::span<int>> && comm::Output<float (&)[2]>);
static_assert(!comm::Output<const Ints&> && !comm::Input<Ints> && !comm::Input<std::vector<bool>&>);
static_assert(!comm::OutputFor<std::vector<float>&, Ints&>);

namespace {

void on_three_ranks(const std::function<void(Communicator&, int rank)>& body) {
    harness::run_processes({.size = 3}, [&](Process& self) {
        Communicator world = Communicator::init(self.bootstrap());
        self.barrier();
        body(world, self.rank);
    });
}

}  // namespace

TEST_CASE("collectives take their types and counts from ranges") {
    on_three_ranks([](Communicator& world, int rank) {
        const Ints one{rank + 1};
        const Ints three{10 * rank, 10 * rank + 1, 10 * rank + 2};
        Ints single(1);
        Ints triple(3);
        Ints none;

        std::array<double, 2> values{0.5, static_cast<double>(rank)};
        world.allreduce(values);
        CHECK(values == std::array{1.5, 3.0});
        world.allreduce(one, single, COMM_PROD);
        CHECK(single == Ints{6});
        world.reduce(three, rank == 1 ? triple : none, COMM_MAX, 1);
        if (rank == 1) CHECK(triple == Ints{20, 21, 22});
        world.reduce_scatter(three, single);
        CHECK(single == Ints{30 + 3 * rank});
        world.broadcast(three, triple, 1);
        CHECK(triple == Ints{10, 11, 12});
        std::string word = rank == 2 ? "yes" : "no!";
        world.broadcast(word, 2);
        CHECK(word == "yes");
        world.gather(one, rank == 0 ? triple : none, 0);
        if (rank == 0) CHECK(triple == Ints{1, 2, 3});
        world.scatter(three, single, 2);
        CHECK(single == Ints{20 + rank});
        world.alltoall(three, triple);
        CHECK(triple == Ints{rank, 10 + rank, 20 + rank});
        world.allgather(one, triple);
        CHECK(triple == Ints{1, 2, 3});
        world.barrier();

        const Sizes counts{2, 0, 1};
        Ints mine(counts[static_cast<size_t>(rank)]);
        world.reduce_scatterv(three, {counts}, mine);
        CHECK(mine == std::array{Ints{30, 33}, Ints{}, Ints{36}}[static_cast<size_t>(rank)]);
        world.allgatherv(mine, triple, {counts, Sizes{1, 0, 0}});
        CHECK(triple == Ints{36, 30, 33});
        world.alltoallv(three, {Sizes{1, 1, 1}}, triple, {Sizes{1, 1, 1}, Sizes{2, 1, 0}});
        CHECK(triple == Ints{20 + rank, 10 + rank, rank});
    });
}

TEST_CASE("a range of the wrong size is refused, and the communicator goes on") {
    on_three_ranks([](Communicator& world, int) {
        Ints two(2);
        Ints five(5);
        CHECK_THROWS_WITH_AS(world.allgather(two, five), "allgather: receive has 5 elements and needs 6", comm::Error);
        CHECK_THROWS_AS(world.alltoall(two, two), comm::Error);
        CHECK_THROWS_WITH(world.allgatherv(two, five, {Sizes{2, 2, 2}}), Contains("rank 2's part runs past the end"));
        CHECK_THROWS_WITH(world.allgatherv(two, five, {Sizes{2, 2}}), Contains("counts has 2 elements"));
        CHECK_THROWS_AS(static_cast<void>(world.transport(3)), comm::Error);
        CHECK_THROWS_AS(static_cast<void>(Communicator().rank()), comm::Error);
        CHECK_THROWS_AS(comm::group([] { throw std::logic_error("the caller's"); }), std::logic_error);
        world.barrier();
    });
}

TEST_CASE("a call refused on one rank is not paired with that rank's next") {
    on_three_ranks([](Communicator& world, int rank) {
        Ints two(2);
        Ints five(5);
        if (rank == 0) CHECK_THROWS_AS(world.allreduce(two, five), comm::Error);
        CHECK_THROWS_AS(world.allreduce(two), comm::Error);
        CHECK(world.async_error() == COMM_ERR_MISMATCH);
    });
}

TEST_CASE("groups, requests and pool memory are owned") {
    on_three_ranks([](Communicator& world, int rank) {
        const comm::Buffer<int> out(1000);
        std::iota(out.begin(), out.end(), rank);
        Ints in(out.size());
        const comm::Registration registration(in);
        const auto shift = [&] {
            world.send(out, (rank + 1) % 3, 7);
            world.recv(in, (rank + 2) % 3, 7);
        };
        comm::group(shift);
        CHECK(in.back() == 999 + (rank + 2) % 3);

        in.back() = 0;
        static_cast<void>(comm::start(shift));
        CHECK(in.back() == 999 + (rank + 2) % 3);

        comm::Request request = comm::start([&] { world.allreduce(out); });
        std::promise<bool> promise;
        auto succeeded = promise.get_future();
        request.on_done(
            [own = std::move(promise)](const std::exception_ptr& failure) mutable { own.set_value(!failure); });
        CHECK(request.wait_for(std::chrono::minutes(2)));
        CHECK(request.test());
        request.wait();
        request.detach();
        CHECK(succeeded.get());
        CHECK(out[1] == 6);
        CHECK(world.counters((rank + 1) % 3).bytes_sent >= 2 * sizeof(int) * out.size());
    });
}

TEST_CASE("recorded calls run at each start, and never if their recording throws") {
    on_three_ranks([](Communicator& world, int rank) {
        Ints values{1};
        Ints longer(2);
        const auto refused = [&] {
            world.allreduce(values);
            world.allreduce(values, longer);
        };
        if (rank == 0) CHECK_THROWS_WITH(std::ignore = comm::record(refused), Contains("needs 1"));
        const comm::Persistent sum = comm::record([&] { world.allreduce(values); });
        CHECK(values == Ints{1});
        sum.run();
        sum.start().wait();
        comm::group([&] { sum.run(); });
        CHECK(values == Ints{27});
        world.destroy();
        CHECK_THROWS_WITH(sum.run(), Contains("destroyed"));
    });
}

TEST_CASE("communicators are made, queried and ended") {
    on_three_ranks([](Communicator& world, int rank) {
        comm::Config config;
        config.timeout = "1min";
        Communicator part = world.split(rank == 1 ? COMM_NO_COLOR : 0, -rank, config);
        REQUIRE(static_cast<bool>(part) == (rank != 1));
        if (part) CHECK(part.parent_rank(0) == 2);
        part.destroy();
        if (rank != 0) {
            Communicator rest = world.shrink_excluding(std::array{0});
            CHECK(rest.rank() == rank - 1);
            rest.flush();
            rest.revoke();
            CHECK_THROWS_WITH(rest.barrier(), doctest::Contains("has revoked"));
        }
        CHECK(world.transport(rank) == "self");
        CHECK(world.host(0) == world.host(2));

        comm_unique_id_t id{};
        if (rank == 0) id = comm::unique_id();
        world.broadcast(id.bytes, 0);
        CHECK_FALSE(world.algorithm().empty());
        CHECK(Communicator::init(3, id, 2 - rank).rank() == 2 - rank);
        CHECK(Communicator::init().size() == 1);
        CHECK(comm::version() == COMM_VERSION);

        Ints never(1);
        const comm::Request request = comm::start([&] { world.recv(never, (rank + 1) % 3); });
        if (rank == 0) world.abort();
        try {
            request.wait();
            FAIL("nothing was sent");
        } catch (const comm::Error& error) {
            CHECK(comm::to_string(error.status()) == comm_status_string(COMM_ERR_ABORTED));
        }
    });
}
