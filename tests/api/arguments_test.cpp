#include <array>
#include <cmath>

#include "tests/api/helpers.hpp"

using harness::Process;
using harness::Rank;

#define REQUIRE_REFUSED(call, ...) REQUIRE_ERROR(call, COMM_ERR_ARGUMENT, __VA_ARGS__)

TEST_CASE("a bad argument is named, moves no data, and leaves the communicator usable") {
    harness::run({2}, [](Rank& self) {
        comm_t comm = self.comm;
        const std::array<float, 8> input{1, 2, 3, 4, 5, 6, 7, 8};
        std::array<float, 8> output{};
        const float* in = input.data();
        float* out = output.data();
        const auto type = COMM_FLOAT32;
        const std::array<size_t, 2> counts{2, 2};
        const std::array<size_t, 2> huge{SIZE_MAX, 2};

        REQUIRE_REFUSED(comm_allreduce(nullptr, out, 4, type, COMM_SUM, comm, nullptr), "send");
        REQUIRE_REFUSED(comm_allreduce(in, nullptr, 4, type, COMM_SUM, comm, nullptr), "recv");
        REQUIRE_REFUSED(comm_allreduce(in, out, SIZE_MAX / 4 + 2, type, COMM_SUM, comm, nullptr), "count");
        REQUIRE_REFUSED(comm_allreduce(in, out, 4, comm_dtype_t{22}, COMM_SUM, comm, nullptr), "dtype", "22");
        REQUIRE_REFUSED(comm_allreduce(in, out, 4, comm_dtype_t{-1}, COMM_SUM, comm, nullptr), "dtype");
        REQUIRE_REFUSED(comm_allreduce(in, out, 4, type, comm_op_t{13}, comm, nullptr), "op", "13");
        REQUIRE_REFUSED(comm_allreduce(in, out, 4, type, COMM_BXOR, comm, nullptr), "bxor", "float32");
        REQUIRE_REFUSED(comm_allreduce(in, out, 4, type, COMM_SUM, nullptr, nullptr), "comm");
        require_usable(comm);
        REQUIRE_REFUSED(comm_reduce(in, out, 4, type, COMM_SUM, 2, comm, nullptr), "root", "2");
        REQUIRE_REFUSED(comm_broadcast(in, out, 4, type, -1, comm, nullptr), "root", "-1");
        REQUIRE_REFUSED(comm_gather(in, out, 4, type, 2, comm, nullptr), "root");
        REQUIRE_REFUSED(comm_scatter(in, nullptr, 4, type, 0, comm, nullptr), "recv");
        REQUIRE_REFUSED(comm_reduce_scatter(in, out, 4, type, COMM_BAND, comm, nullptr), "band");
        REQUIRE_REFUSED(comm_allgather(in, out, COMM_MAX_BYTES / 4, type, comm, nullptr), "count");
        REQUIRE_REFUSED(comm_alltoall(nullptr, out, 4, type, comm, nullptr), "send");
        REQUIRE_REFUSED(comm_allgatherv(in, out, nullptr, nullptr, type, comm, nullptr), "recvcounts");
        REQUIRE_REFUSED(comm_allgatherv(in, out, counts.data(), huge.data(), type, comm, nullptr), "recvoffsets");
        REQUIRE_REFUSED(comm_reduce_scatterv(in, huge.data(), nullptr, out, type, COMM_SUM, comm, nullptr),
                        "sendcounts");
        REQUIRE_REFUSED(comm_alltoallv(in, counts.data(), nullptr, out, nullptr, nullptr, type, comm, nullptr),
                        "recvcounts");
        require_usable(comm);
        REQUIRE_REFUSED(comm_send(in, 4, type, 2, 0, comm, nullptr), "peer", "2");
        REQUIRE_REFUSED(comm_recv(out, 4, type, -1, 0, comm, nullptr), "peer", "-1");
        REQUIRE_REFUSED(comm_recv(nullptr, 4, type, 1 - self.rank, 0, comm, nullptr), "buffer");
        comm_t part = nullptr;
        REQUIRE_REFUSED(comm_split(comm, -2, 0, &part, nullptr), "color");
        REQUIRE_REFUSED(comm_split(comm, 0, 0, nullptr, nullptr), "part");
        comm_counters_t counters{};
        REQUIRE_REFUSED(comm_get_counters(comm, 0, &counters), "size");
        counters.size = sizeof counters;
        REQUIRE_REFUSED(comm_get_counters(comm, 2, &counters), "peer");

        CHECK(output == std::array<float, 8>{});
        REQUIRE_OK(comm_async_error(comm));
        require_usable(comm);
    });
}

TEST_CASE("buffers that overlap are refused, unless they are in place") {
    harness::run({2}, [](Rank& self) {
        comm_t comm = self.comm;
        std::array<int32_t, 16> memory{};
        int32_t* at = memory.data();
        int32_t* others = at + 4 * (1 - self.rank);
        const auto type = COMM_INT32;
        const std::array<size_t, 2> counts{2, 2};
        const std::array<size_t, 2> colliding{0, 1};

        REQUIRE_REFUSED(comm_allreduce(at, at + 3, 4, type, COMM_SUM, comm, nullptr), "overlap");
        REQUIRE_REFUSED(comm_allreduce(at + 1, at, 4, type, COMM_SUM, comm, nullptr), "overlap");
        REQUIRE_REFUSED(comm_allgather(others, at, 4, type, comm, nullptr), "overlap");
        REQUIRE_REFUSED(comm_reduce_scatter(at, others, 4, type, COMM_SUM, comm, nullptr), "overlap");
        REQUIRE_REFUSED(comm_alltoall(at, at + 7, 4, type, comm, nullptr), "overlap");
        REQUIRE_REFUSED(comm_allgatherv(at + 8, at, counts.data(), colliding.data(), type, comm, nullptr), "overlap");
        REQUIRE_OK(comm_allreduce(at, at + 4, 4, type, COMM_SUM, comm, nullptr));
        require_usable(comm);
    });
}

TEST_CASE("null handles are refused") {
    harness::run_processes({1}, [](Process&) {
        int done = 0;
        REQUIRE_REFUSED(comm_barrier(nullptr), "comm");
        REQUIRE_REFUSED(comm_abort(nullptr), "comm");
        REQUIRE_REFUSED(comm_async_error(nullptr), "comm");
        REQUIRE_REFUSED(comm_wait(nullptr), "request");
        REQUIRE_REFUSED(comm_test(nullptr, &done), "request");
        REQUIRE_REFUSED(comm_group_end(nullptr), "comm_group_start");
        CHECK(comm_get_rank(nullptr) == -1);
        CHECK(comm_get_size(nullptr) == -1);
        CHECK(comm_get_transport(nullptr, 0) == nullptr);
        CHECK(comm_get_version() == COMM_VERSION);
        CHECK(comm_status_string(comm_status_t{99}) != nullptr);
    });
}

TEST_CASE("queries and waits refuse what is out of range") {
    harness::run({1}, [](Rank& self) {
        CHECK(comm_get_transport(self.comm, 1) == nullptr);
        CHECK(comm_get_host(self.comm, -1) == nullptr);
        int32_t value = 0;
        int done = 0;
        comm_request_t request = start_sum(&value, 1, self.comm);
        REQUIRE_REFUSED(comm_test(request, nullptr), "done");
        REQUIRE_REFUSED(comm_wait_for(request, NAN, &done), "seconds");
        REQUIRE_REFUSED(comm_request_on_done(request, nullptr, nullptr), "callback");
        REQUIRE_OK(comm_wait_for(request, INFINITY, &done));
        CHECK(done == 1);
        finish(request);
    });
}

TEST_CASE("a bad bootstrap is refused") {
    harness::run_processes({1}, [](Process& self) {
        comm_t comm = nullptr;
        const comm_bootstrap_t good = self.bootstrap();
        const auto init = [&](comm_bootstrap_t bootstrap) { return comm_init_custom(&comm, &bootstrap, nullptr); };
        REQUIRE_REFUSED(comm_init_custom(nullptr, &good, nullptr), "comm");
        REQUIRE_REFUSED(comm_init_custom(&comm, nullptr, nullptr), "bootstrap");
        REQUIRE_REFUSED(init({0, 0, good.allgather, good.context}), "size");
        REQUIRE_REFUSED(init({0, COMM_MAX_RANKS + 1, good.allgather, good.context}), "size");
        REQUIRE_REFUSED(init({1, 1, good.allgather, good.context}), "rank");
        REQUIRE_REFUSED(init({0, 2, nullptr, nullptr}), "allgather");
        CHECK(comm == nullptr);
    });
}

TEST_CASE("one rank's bad setting is named on every rank") {
    for (const auto& setting : harness::Environment{{"COMM_TIMEOUT", "soon"},
                                                    {"COMM_TRANSPORTS", "pigeon"},
                                                    {"COMM_REPRODUCIBLE", "perhaps"},
                                                    {"COMM_ALGORITHM", "guess"},
                                                    {"COMM_DEBUG", "loud"}}) {
        const auto environment_of = [&](int rank) {
            return rank == 1 ? harness::Environment{setting} : harness::Environment{};
        };
        harness::run_processes({3, {}, environment_of}, [&](Process& self) {
            comm_t comm = nullptr;
            const comm_bootstrap_t bootstrap = self.bootstrap();
            REQUIRE_REFUSED(comm_init_custom(&comm, &bootstrap, nullptr), setting.first, setting.second);
            CHECK(comm == nullptr);
        });
    }
}

TEST_CASE("the configuration wins over the environment") {
    harness::run_processes({2, {{"COMM_TRANSPORTS", "shm"}}}, [](Process& self) {
        comm_t comm = nullptr;
        comm_config_t config = COMM_CONFIG_INIT;
        config.transports = "tcp";
        const comm_bootstrap_t bootstrap = self.bootstrap();
        REQUIRE_OK(comm_init_custom(&comm, &bootstrap, &config));
        require_usable(comm);
        CHECK(comm_get_transport(comm, 1 - self.rank) == std::string("tcp"));
        REQUIRE_OK(comm_destroy(comm));
    });
}

TEST_CASE("ranks that disagree on COMM_REPRODUCIBLE fail at init") {
    const auto environment_of = [](int rank) {
        return harness::Environment{{"COMM_REPRODUCIBLE", rank == 2 ? "1" : "0"}};
    };
    harness::run_processes({3, {}, environment_of}, [](Process& self) {
        comm_t comm = nullptr;
        const comm_bootstrap_t bootstrap = self.bootstrap();
        REQUIRE_ERROR(comm_init_custom(&comm, &bootstrap, nullptr), COMM_ERR_MISMATCH, "COMM_REPRODUCIBLE", "rank 2");
    });
}
