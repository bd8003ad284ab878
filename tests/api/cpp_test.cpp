#include <array>
#include <comm/comm.hpp>
#include <complex>
#include <functional>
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
static_assert(comm::Output<double&> && comm::Input<const std::complex<float>&> && !comm::Output<const int&>);
static_assert(!comm::Input<int> && !comm::Input<int*&> && !comm::Input<std::vector<std::string>&>);
static_assert(!comm::Input<std::vector<std::string_view>&> && !comm::Pointer<int (&)[2]> && !comm::Pointer<void*>);

namespace {

struct Particle {
    std::array<float, 2> place;
    int32_t id;

    bool operator==(const Particle&) const = default;
};

Particle particle(int id) { return {{static_cast<float>(id), 0.5F}, id}; }
Particle later(const Particle& /*lower*/, const Particle& higher) { return higher; }

// A struct has no sum, and a function with state must outlive the statement.
static_assert(!std::is_constructible_v<comm::Op<Particle>, comm_op_t>);
static_assert(std::is_constructible_v<comm::Op<int>, std::function<int(int, int)>&> &&
              !std::is_constructible_v<comm::Op<int>, std::function<int(int, int)>>);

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

TEST_CASE("a variable is one element, of a number, a complex number or a value with its index") {
    on_three_ranks([](Communicator& world, int rank) {
        double sum = rank;
        world.allreduce(sum);
        CHECK(sum == 3);
        int root = 2;
        int chosen = 10 * rank;
        world.broadcast(chosen, root);
        world.broadcast(chosen, root, 0);
        CHECK(root == 20);
        Ints all(3);
        world.allgather(rank, all);
        CHECK(all == Ints{0, 1, 2});
        int before = -1;
        world.exscan(chosen, before);
        CHECK(before == (rank == 0 ? -1 : 20 * rank));
        bool any = rank == 1;
        world.scan(any, COMM_LOR);
        CHECK(any == (rank > 0));
        std::complex<double> turn(0, 1);
        world.allreduce(turn, COMM_PROD);
        CHECK(turn == std::complex<double>(0, -1));
        comm::Indexed<long> least{rank == 0 ? 5 : -5, rank};
        world.allreduce(least, COMM_MINLOC);
        CHECK(least == comm::Indexed<long>{-5, 1});
    });
}

TEST_CASE("pointers go with a count") {
    on_three_ranks([](Communicator& world, int rank) {
        const Ints three{rank, 10 + rank, 20 + rank};
        const int* const in = three.data();
        Ints out(3);
        int* const unused = nullptr;
        world.allreduce(in, out.data(), 3, COMM_MAX);
        world.allreduce(out.data(), 2);
        CHECK(out == Ints{6, 36, 22});
        world.reduce(in, rank == 1 ? out.data() : unused, 2, COMM_MIN, 1);
        world.broadcast(out.data(), 2, 1);
        CHECK(out == Ints{0, 10, 22});
        world.reduce_scatter(in, out.data(), 1);
        world.scan(in, &out[1], 1);
        world.exscan(in + 1, &out[2], 1, COMM_MAX);
        CHECK(out == Ints{3 + 30 * rank, rank * (rank + 1) / 2, rank == 0 ? 22 : 9 + rank});
        world.gather(in + 2, rank == 0 ? out.data() : unused, 1, 0);
        int mine = 0;
        world.scatter(rank == 0 ? out.data() : unused, &mine, 1, 0);
        world.allgather(&mine, out.data(), 1);
        CHECK(out == Ints{20, 21, 22});
        world.alltoall(in, out.data(), 1);
        comm::group([&] {
            world.send(in, 2, rank, 7);
            world.recv(out.data(), 2, rank, 7);
        });
        CHECK(out == Ints{rank, 10 + rank, 10 * rank + 2});
    });
}

TEST_CASE("pointers go with a count in place, with weights and in a loose receive") {
    on_three_ranks([](Communicator& world, int rank) {
        const Ints three{1, 2, 3};
        const int* const in = three.data();
        int* const unused = nullptr;
        Ints out(3, rank + 1);
        world.scan(out.data(), 1);
        world.exscan(&out[1], 2, COMM_MAX);
        CHECK(out == std::array{Ints{1, 1, 1}, Ints{3, 1, 1}, Ints{6, 2, 2}}[static_cast<size_t>(rank)]);
        out.assign(3, rank);
        world.alltoall(out.data(), 1);
        CHECK(out == Ints{0, 1, 2});
        world.broadcast(rank == 2 ? in : nullptr, out.data(), 2, 2);
        CHECK(out == Ints{1, 2, 2});

        world.allreduce_weighted(in, out.data(), 1, rank);
        world.reduce_weighted(in + 1, rank == 1 ? &out[1] : unused, 1, rank, 1);
        world.reduce_scatter_weighted(in, &out[2], 1, 2 * rank);
        CHECK(out == Ints{3, rank == 1 ? 6 : 2, 6 * (rank + 1)});

        comm::Received received;
        comm::group([&] {
            world.send(in + 1, 2, rank, 7);
            world.recv_with(out.data(), 3, COMM_ANY_SOURCE, 7, COMM_RECV_SHORTER, &received);
        });
        CHECK(out == Ints{2, 3, 6 * (rank + 1)});
        CHECK(received.source == rank);
        CHECK(received.count<int>() == 2);
    });
}

TEST_CASE("plain structs travel, and are reduced by functions") {
    on_three_ranks([](Communicator& world, int rank) {
        using Particles = std::vector<Particle>;
        const Sizes counts{0, 1, 2};
        const Particles mine(counts[static_cast<size_t>(rank)], particle(rank));
        Particles all(3);
        world.gatherv(mine, all, rank == 1 ? comm::Parts{counts} : comm::Parts{}, 1);
        world.broadcast(all, 1);
        CHECK(all == Particles{particle(1), particle(2), particle(2)});
        Particles part(mine.size());
        world.scatterv(all, {counts, Sizes{0, 2, 0}}, part, 0);
        CHECK(part == std::array{Particles{}, Particles{particle(2)},
                                 Particles{particle(1), particle(2)}}[static_cast<size_t>(rank)]);
        all = {particle(rank), particle(rank), particle(rank)};
        world.alltoall(all);
        CHECK(all == Particles{particle(0), particle(1), particle(2)});

        Particle one = particle(rank);
        world.allreduce(one, later);
        CHECK(one == particle(2));
        int base = 10;
        const auto append = [&](int lower, int higher) {
            int shift = base;
            while (shift <= higher) shift *= base;
            return lower * shift + higher;
        };
        int digits = rank + 1;
        world.scan(digits, append);
        CHECK(digits == Ints{1, 12, 123}[static_cast<size_t>(rank)]);
        long double wide = rank;
        world.allreduce(wide, comm::commutative(std::plus{}));
        CHECK(wide == 3);
        Communicator doomed = world.split(0, rank);  // so that the failure reaches no earlier call
        CHECK_THROWS_WITH(doomed.allreduce(digits, [](int, int) -> int { throw std::logic_error("the caller's"); }),
                          Contains("function returned 1"));
    });
}

TEST_CASE("weights, loose receives, hooks and limits reach the library") {
    on_three_ranks([](Communicator& world, int rank) {
        const Ints ones(3, 1);
        Ints sums(3);
        int sum = 0;
        world.allreduce_weighted(ones, sums, rank);
        world.reduce_weighted(sums, sums, 2, 0);
        world.reduce_scatter_weighted(sums, sum, rank == 0 ? 1 : 0);
        CHECK(sum == 18);

        comm::Received received;
        const auto receive = [&] { world.recv_with(sums, COMM_ANY_SOURCE, 4, COMM_RECV_SHORTER, &received); };
        const comm::Request request = comm::start_here(receive, std::chrono::milliseconds(1));
        world.send(ones.data(), 2, (rank + 1) % 3, 4);
        request.wait();
        CHECK((received.source == (rank + 2) % 3 && received.count<int>() == 2));

        CHECK((world.device() == COMM_HOST && comm::current_device() == COMM_HOST && world.device_tier(0) == "none"));
        CHECK_THROWS_AS(comm::probe_device_tier(0, "no such tier"), comm::Error);
        int runs = 0;
        const auto hook = [&] { ++runs; };
        Communicator doomed = world.split(0, rank);
        doomed.set_wait_hook(hook);
        doomed.set_timeout(std::chrono::milliseconds(rank == 0 ? 300 : 0));
        CHECK_THROWS_WITH(doomed.recv(sum, rank == 0 ? 1 : 0), Contains("after 0.3 s"));
        doomed.set_wait_hook(nullptr);
        if (rank == 0) CHECK(runs > 0);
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
        if (rank == 0) id = comm::unique_id(config);
        world.broadcast(id.bytes, 0);
        CHECK_FALSE(world.algorithm().empty());
        CHECK(Communicator::init(3, id, 2 - rank).rank() == 2 - rank);
        CHECK(Communicator::init().size() == 1);
        CHECK(comm::version() == COMM_VERSION);

        const comm::Cancellation cancellation;
        cancellation.cancel();
        CHECK_THROWS_AS(Communicator::init(2, comm::unique_id(), 0, {}, cancellation), comm::Error);
        CHECK(world.device_bytes() == 0);
        CHECK(world.grow(0).parent_rank(2) == 2);
        CHECK_THROWS_WITH(Communicator::join({}, cancellation), doctest::Contains("needs COMM_JOB_FILE"));

        Ints never(1);
        Communicator unharmed = world.split(0, rank);
        const comm::Request request = comm::start([&] { world.recv(never, (rank + 1) % 3); });
        unharmed.barrier();
        if (rank == 0) world.abort();
        try {
            request.wait();
            FAIL("nothing was sent");
        } catch (const comm::Error& error) {
            CHECK(comm::to_string(error.status()) == comm_status_string(COMM_ERR_ABORTED));
        }
    });
}
