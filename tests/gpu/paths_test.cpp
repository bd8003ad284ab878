// How much the host has to do for a call, and what happens where the kernels cannot do it alone.
#include <algorithm>
#include <random>

#include "tests/gpu/support.hpp"

namespace gpu {
namespace {

using harness::Rank;

// Counts what a call costs on this rank.
struct Cost {
    Cost(const Rank& self, CUstream stream, const std::function<comm_status_t()>& call) {
        const auto counts = [] {
            return std::array{standin_calls("cuLaunchKernel"), standin_calls("blocks"),
                              standin_calls("blocks with commands"),
                              standin_calls("cuMemAlloc") + standin_calls("cuMemHostAlloc")};
        };
        const auto before = counts();
        REQUIRE_OK(call());
        REQUIRE_CUDA(cuStreamSynchronize, stream);
        REQUIRE_OK(comm_async_error(self.comm));
        const auto after = counts();
        launches = after[0] - before[0];
        blocks = after[1] - before[1];
        needed_host = after[2] != before[2];
        allocated = after[3] != before[3];
    }

    long launches;
    long blocks;
    bool needed_host;
    bool allocated;
};

comm_status_t swap_with_all(const Rank& self, const Array& in, const Array& out, size_t count, CUstream stream) {
    REQUIRE_OK(comm_group_start());
    for (int peer = 0; peer < self.size; ++peer) {
        const size_t at = static_cast<size_t>(peer) * count;
        REQUIRE_OK(comm_send(static_cast<int32_t*>(in.data) + at, count, COMM_INT32, peer, 0, self.comm, stream));
        REQUIRE_OK(comm_recv(static_cast<int32_t*>(out.data) + at, count, COMM_INT32, peer, 0, self.comm, stream));
    }
    return comm_group_end(nullptr);
}

TEST_CASE("within a host a call is one launch that needs nothing of the host, and a small one is one block" *
          ONLY_ON_STANDIN) {
    harness::run(job(3), [](Rank& self) {
        constexpr size_t large = 100'000;
        const Array in(Numbers(3 * large, 1));
        const Array out(Numbers(3 * large, 1));
        CUstream stream = make_stream();
        comm_t comm = self.comm;
        constexpr comm_dtype_t type = COMM_INT32;
        const int32_t weight = 2;
        for (const size_t count : {size_t{0}, size_t{100}, large}) {
            const std::array<size_t, 3> counts{count, count, count};
            const std::vector<std::function<comm_status_t()>> calls{
                [&] { return comm_allreduce(in.data, out.data, count, type, COMM_SUM, comm, stream); },
                [&] { return comm_reduce(in.data, out.data, count, type, COMM_MAX, 1, comm, stream); },
                [&] { return comm_reduce_scatter(in.data, out.data, count, type, COMM_SUM, comm, stream); },
                [&] { return comm_broadcast(in.data, out.data, count, type, 2, comm, stream); },
                [&] { return comm_gather(in.data, out.data, count, type, 0, comm, stream); },
                [&] { return comm_scatter(in.data, out.data, count, type, 0, comm, stream); },
                [&] { return comm_allgather(in.data, out.data, count, type, comm, stream); },
                [&] { return comm_alltoall(in.data, out.data, count, type, comm, stream); },
                [&] { return comm_alltoall_in_place(out.data, count, type, comm, stream); },
                [&] { return comm_scan(in.data, out.data, count, type, COMM_SUM, comm, stream); },
                [&] { return comm_allgatherv(in.data, out.data, counts.data(), nullptr, type, comm, stream); },
                [&] {
                    return comm_reduce_scatterv(in.data, counts.data(), nullptr, out.data, type, COMM_SUM, comm,
                                                stream);
                },
                [&] {
                    return comm_alltoallv(in.data, counts.data(), nullptr, out.data, counts.data(), nullptr, type, comm,
                                          stream);
                },
                [&] { return comm_gatherv(in.data, count, out.data, counts.data(), nullptr, type, 1, comm, stream); },
                [&] { return comm_reduce_scatter_weighted(in.data, out.data, count, type, &weight, comm, stream); },
            };
            for (int index = 0; const auto& call : calls) {
                INFO("call ", index, " of ", count);
                ++index;
                const Cost cost(self, stream, call);
                CHECK(cost.launches == 1);
                CHECK(!cost.needed_host);
                CHECK(!cost.allocated);
                CHECK((cost.blocks == 1) == (count < large));
            }
        }
        // A short send may go ahead through the host if its receiver is late.
        const Cost cost(self, stream, [&] { return swap_with_all(self, in, out, large, stream); });
        CHECK(cost.launches == 1);
        CHECK(!cost.needed_host);
    });
}

TEST_CASE("a short message goes from kernel to kernel if its receive is there" * ONLY_ON_STANDIN) {
    harness::run(job(2), [](Rank& self) {
        const Array array(counting(100, self.rank));
        const Array other(Numbers(1, 1));
        // The receiver's kernel says which receive it is in before it ends the allreduce that the sender waits for.
        const Cost cost(self, nullptr, [&] {
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(other.sum(self.comm, nullptr));
            if (self.rank == 1) REQUIRE_OK(comm_recv(array.data, array.count, COMM_INT32, 0, 7, self.comm, nullptr));
            REQUIRE_OK(comm_group_end(nullptr));
            if (self.rank == 1) return COMM_OK;
            REQUIRE_CUDA(cuStreamSynchronize, nullptr);
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
            return comm_send(array.data, array.count, COMM_INT32, 1, 7, self.comm, nullptr);
        });
        CHECK(!cost.needed_host);
        CHECK(cost.blocks == cost.launches);
        CHECK((array.read() == counting(100, 0)));
    });
}

TEST_CASE("many communicators wait at once, on streams of their own") {
    harness::run(job(2, {{"CUDA_DEVICE_MAX_CONNECTIONS", "32"}}), [](Rank& self) {
        constexpr size_t many = 10;
        std::vector<std::tuple<comm_t, Array, CUstream>> parts;
        while (parts.size() < many) {
            comm_t part = nullptr;
            REQUIRE_OK(comm_split(self.comm, 0, 0, &part, nullptr));
            parts.emplace_back(part, Array(Numbers(100, 1)), make_stream());
        }
        if (self.rank == 1) self.barrier();
        for (size_t i = 0; i < many; ++i) {
            const auto& [part, array, stream] = parts[self.rank == 0 ? i : many - 1 - i];
            REQUIRE_OK(array.sum(part, stream));
            if (self.rank == 1) REQUIRE_CUDA(cuStreamSynchronize, stream);
        }
        if (self.rank == 0) self.barrier();
        for (const auto& [part, array, stream] : parts) {
            CHECK((array.read(stream) == Numbers(100, 2)));
            REQUIRE_OK(comm_destroy(part));
        }
    });
}

TEST_CASE("messages in GPU and host memory keep their order, and tags pass each other" * ONLY_ON_STANDIN) {
    harness::run(job(2), [](Rank& self) {
        constexpr size_t messages = 6;
        std::mt19937 shared(1);  // NOLINT(cert-msc*, bugprone-random-generator-seed): both ranks must draw alike
        for (int round = 0; round < 40; ++round) {
            std::vector<Numbers> on_host;
            std::vector<Array> on_gpu;
            std::vector<int> tags;
            std::vector<bool> uses_gpu;
            for (size_t i = 0; i < messages; ++i) {
                on_host.push_back(counting(shared() % 2 == 0 ? 50 : 40'000, self.rank == 0 ? static_cast<int>(i) : -1));
                on_gpu.emplace_back(on_host.back());
                tags.push_back(round % 2 == 0 ? 0 : static_cast<int>(shared() % 3));
                uses_gpu.push_back(std::array{shared() % 4, shared() % 4}.at(static_cast<size_t>(self.rank)) != 0);
            }
            // The sender's group has all. The receiver takes one tag after another, each message by itself.
            std::vector<size_t> order(messages);
            std::iota(order.begin(), order.end(), 0);
            if (self.rank == 1) std::ranges::stable_sort(order, {}, [&](size_t i) { return tags[i]; });
            if (self.rank == 0) REQUIRE_OK(comm_group_start());
            for (const size_t i : order) {
                void* const buffer = uses_gpu[i] ? on_gpu[i].data : on_host[i].data();
                REQUIRE_OK(self.rank == 0
                               ? comm_send(buffer, on_gpu[i].count, COMM_INT32, 1, tags[i], self.comm, nullptr)
                               : comm_recv(buffer, on_gpu[i].count, COMM_INT32, 0, tags[i], self.comm, nullptr));
            }
            if (self.rank == 0) REQUIRE_OK(comm_group_end(nullptr));
            for (size_t i = 0; i < messages; ++i)
                REQUIRE(
                    ((uses_gpu[i] ? on_gpu[i].read() : on_host[i]) == counting(on_gpu[i].count, static_cast<int>(i))));
            REQUIRE_CUDA(cuStreamSynchronize, nullptr);
        }
        // The pair finds its way back.
        const Array array(Numbers(40'000, self.rank));
        const Array out(Numbers(40'000));
        REQUIRE_OK(comm_barrier(self.comm));
        CHECK(!Cost(self, nullptr, [&] { return swap_with_all(self, array, out, 20'000, nullptr); }).needed_host);
    });
}

TEST_CASE("a message on the GPU passes a receive in host memory that waits for another tag") {
    harness::run(job(2), [](Rank& self) {
        const Array array(counting(40'000, self.rank));
        int32_t last = self.rank;
        if (self.rank == 0) {
            for (int times = 0; times < 2; ++times)
                REQUIRE_OK(comm_send(array.data, array.count, COMM_INT32, 1, 0, self.comm, nullptr));
            self.barrier();
            return REQUIRE_OK(comm_send(&last, 1, COMM_INT32, 1, 9, self.comm, nullptr));
        }
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_recv(&last, 1, COMM_INT32, 0, 9, self.comm, nullptr));
        REQUIRE_OK(comm_group_end(&request));
        for (int times = 0; times < 2; ++times)
            REQUIRE_OK(comm_recv(array.data, array.count, COMM_INT32, 0, 0, self.comm, nullptr));
        CHECK((array.read() == counting(40'000, 0)));
        self.barrier();
        REQUIRE_OK(comm_wait(request));
        REQUIRE_OK(comm_request_free(request));
        CHECK(last == 0);
    });
}

TEST_CASE("weighted sums and an alltoall in place take no memory, on any tier" * ONLY_ON_STANDIN) {
    constexpr size_t block = 2 * mebi;  // whose copies would outgrow the scratch memory
    for (const auto& [tiers, hosts] : {std::pair{"ipc", 1}, {"staged", 1}, {"ipc", 2}}) {
        harness::Job three = job(3, {{"COMM_DEVICE_TIERS", tiers}, {"COMM_TRANSPORTS", "shm,tcp"}});
        three.environment_of = [hosts](int rank) {
            return harness::Environment{{"COMM_HOST_ID", std::to_string(rank % hosts)}};
        };
        harness::run(three, [](Rank& self) {
            const Array in(Numbers(3 * block, 1 + self.rank));
            const Array out(Numbers(3 * block));
            const int32_t weight = 10 - self.rank;
            constexpr int32_t sum = 1 * 10 + 2 * 9 + 3 * 8;
            const auto first = [](const Array& array, size_t count) {
                Numbers numbers = array.read();
                numbers.resize(count);
                return numbers;
            };
            const auto takes_none = [&](const std::function<comm_status_t()>& call) {
                CHECK(!Cost(self, nullptr, call).allocated);
            };

            takes_none([&] {
                return comm_reduce_scatter_weighted(in.data, out.data, block, COMM_INT32, &weight, self.comm, nullptr);
            });
            CHECK((first(out, block) == Numbers(block, sum)));
            takes_none([&] {
                return comm_reduce_weighted(in.data, out.data, 3 * block, COMM_INT32, &weight, 1, self.comm, nullptr);
            });
            if (self.rank == 1) CHECK((out.read() == Numbers(3 * block, sum)));
            takes_none([&] { return comm_alltoall_in_place(in.data, block, COMM_INT32, self.comm, nullptr); });
            Numbers swapped(3 * block);
            for (size_t i = 0; i < swapped.size(); ++i) swapped[i] = 1 + static_cast<int32_t>(i / block);
            CHECK((in.read() == swapped));
            takes_none([&] {
                return comm_allreduce_weighted(in.data, in.data, block, COMM_INT32, &weight, self.comm, nullptr);
            });
            CHECK((first(in, block) == Numbers(block, 10 + 9 + 8)));
        });
    }
}

// Slice j is reduced within each host in tick j, crosses the network in the next two, and is shared in tick j + 3.
TEST_CASE("between hosts, the lanes and the network work on different slices of one call" * ONLY_ON_STANDIN) {
    harness::Job four = job(4, {{"COMM_TRANSPORTS", "shm,tcp"}});
    four.environment_of = [](int rank) { return harness::Environment{{"COMM_HOST_ID", std::to_string(rank / 2)}}; };
    harness::run(four, [](Rank& self) {
        const Array array(Numbers(16 * mebi, 1));
        CUstream stream = make_stream();
        const auto element = [&](size_t index) {
            int32_t value = 0;
            REQUIRE_CUDA(cuMemcpyDtoH, &value, array.address() + index * sizeof value, sizeof value);
            return value;
        };
        const size_t half = array.count / 2;
        const size_t own = self.rank % 2 == 0 ? 0 : half;
        const size_t neighbours = half - own;
        const int far = self.rank ^ 2;

        standin_allow_ticks(2);
        REQUIRE_OK(array.sum(self.comm, stream));
        await([&] { return counters(self.comm, far).bytes_received >= mebi; });
        CHECK(element(own + half - 1) == 1);
        self.barrier();
        standin_allow_ticks(4);
        await([&] { return element(neighbours) == 4; });
        CHECK(element(neighbours + half - 1) == 1);
        CHECK(counters(self.comm, far).bytes_received < half * sizeof(int32_t));
        self.barrier();
        standin_allow_ticks(-1);
        CHECK((array.read(stream) == Numbers(array.count, 4)));
        CHECK(std::string(comm_get_algorithm(self.comm)) == "two_level");
        CHECK(counters(self.comm, far).bytes_received == half * sizeof(int32_t));
        CHECK(counters(self.comm, self.rank ^ 1).bytes_received == array.bytes());
    });
}

TEST_CASE("a communicator without GPUs keeps the host's algorithms, though its job has them") {
    harness::run(job(2), [](Rank& self) {
        comm_config_t config = COMM_CONFIG_INIT;
        config.device = COMM_HOST;
        comm_t part = nullptr;
        REQUIRE_OK(comm_split(self.comm, 0, 0, &part, &config));
        int32_t number = 1;
        REQUIRE_OK(comm_allreduce(&number, &number, 1, COMM_INT32, COMM_SUM, part, nullptr));
        CHECK(std::string(comm_get_algorithm(part)) == "segment");

        // And the other way round.
        comm_t with_gpus = nullptr;
        config.device = comm_get_device(self.comm);
        REQUIRE_OK(comm_split(part, 0, 0, &with_gpus, &config));
        CHECK(tier(with_gpus, 1 - self.rank) == tier(self.comm, 1 - self.rank));
        REQUIRE_OK(comm_destroy(with_gpus));
        REQUIRE_OK(comm_destroy(part));
    });
}

}  // namespace
}  // namespace gpu
