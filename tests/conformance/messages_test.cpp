#include <numeric>

#include "tests/conformance/suite.hpp"

namespace conformance {
namespace {

// Says whose it is, which it is, and where in it each element lies.
std::vector<int32_t> message(int from, int number, size_t count) {
    std::vector<int32_t> elements(count);
    std::iota(elements.begin(), elements.end(), from * 10'000'000 + number * 300'000);
    return elements;
}

comm_request_t start_send(const std::vector<int32_t>& data, int peer, int tag, comm_t comm) {
    comm_request_t request = nullptr;
    REQUIRE_OK(comm_group_start());
    REQUIRE_OK(comm_send(data.data(), data.size(), COMM_INT32, peer, tag, comm, nullptr));
    REQUIRE_OK(comm_group_end(&request));
    return request;
}

void expect(const std::vector<int32_t>& expected, int peer, int tag, comm_t comm) {
    std::vector<int32_t> got(expected.size());
    REQUIRE_OK(comm_recv(got.data(), got.size(), COMM_INT32, peer, tag, comm, nullptr));
    REQUIRE_MESSAGE((got == expected), got.size(), " elements with tag ", tag);
}

void finish(comm_request_t request) {
    REQUIRE_OK(comm_wait(request));
    REQUIRE_OK(comm_request_free(request));
}

constexpr std::array<size_t, 8> counts{3, 0, 100'000, 14, 9000, 1, 70'001, 500};

TEST_CASE("blocking sends and receives pass a message round the ring") {
    run_jobs([](Suite& suite) {
        if (suite.size == 1) return;
        const int behind = (suite.rank + suite.size - 1) % suite.size;
        for (const size_t count : counts) {
            const auto own = message(suite.rank, 0, count);
            if (suite.rank != 0) expect(message(behind, 0, count), behind, 0, suite.comm);
            REQUIRE_OK(comm_send(own.data(), count, COMM_INT32, (suite.rank + 1) % suite.size, 0, suite.comm, nullptr));
            if (suite.rank == 0) expect(message(behind, 0, count), behind, 0, suite.comm);
        }
    });
}

TEST_CASE("messages keep their order within a tag, and tags may be received in any order") {
    run_jobs([](Suite& suite) {
        constexpr int tags = 3;
        const int ahead = (suite.rank + 1) % suite.size;
        const int behind = (suite.rank + suite.size - 1) % suite.size;
        std::vector<std::vector<int32_t>> sent;
        std::vector<comm_request_t> requests;
        for (int number = 0; const size_t count : counts) {
            sent.push_back(message(suite.rank, number, count));
            requests.push_back(start_send(sent.back(), ahead, number++ % tags, suite.comm));
        }
        for (int tag = tags - 1; tag >= 0; --tag) {
            for (int number = tag; number < std::ssize(counts); number += tags) {
                expect(message(behind, number, counts.at(static_cast<size_t>(number))), behind, tag, suite.comm);
            }
        }
        for (comm_request_t request : requests) finish(request);
    });
}

TEST_CASE("small sends keep going ahead of their receives, however much has gone one way") {
    run_jobs([](Suite& suite) {
        if (suite.size == 1) return;
        const auto data = message(0, 0, 6000);
        for (int round = 0; round < 60; ++round) {
            for (const int tag : {0, 1}) {
                if (suite.rank == 0)
                    REQUIRE_OK(comm_send(data.data(), data.size(), COMM_INT32, 1, tag, suite.comm, nullptr));
                if (suite.rank == 1) expect(data, 0, 1 - tag, suite.comm);
            }
            REQUIRE_OK(comm_barrier(suite.comm));
        }
    });
}

TEST_CASE("collectives overtake a message that nobody receives yet") {
    run_jobs([](Suite& suite) {
        const int behind = (suite.rank + suite.size - 1) % suite.size;
        for (const size_t count : {size_t{5}, size_t{250'000}}) {
            const auto own = message(suite.rank, 0, count);
            comm_request_t request = start_send(own, (suite.rank + 1) % suite.size, 0, suite.comm);
            suite.check(suite.draw(Kind::allreduce, 100'000));
            suite.check(suite.draw(Kind::alltoall, 100));
            expect(message(behind, 0, count), behind, 0, suite.comm);
            finish(request);
        }
    });
}

TEST_CASE("messages overtake a collective that not every rank has entered") {
    run_jobs([](Suite& suite) {
        const Trial collective(suite.draw(Kind::allreduce, 300'000), suite.comm);
        comm_request_t request = nullptr;
        const auto start_collective = [&] {
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(collective.submit());
            REQUIRE_OK(comm_group_end(&request));
        };
        if (suite.rank % 2 == 0) start_collective();
        suite.check(suite.draw(Kind::shift, 10));
        Call large = suite.draw(Kind::shift, 400'000);
        large.root = 1 % suite.size;
        suite.check(large);
        if (suite.rank % 2 == 1) start_collective();
        finish(request);
        collective.verify();
    });
}

TEST_CASE("a group exchanges messages with every rank at once") {
    run_jobs([](Suite& suite) {
        std::vector<Trial> trials;
        for (int distance = 0; distance < suite.size; ++distance) {
            Call call = suite.draw(Kind::shift, suite.below(600'000 / static_cast<size_t>(suite.size)));
            call.root = distance;
            trials.emplace_back(call, suite.comm);
        }
        REQUIRE_OK(comm_group_start());
        for (const Trial& trial : trials) REQUIRE_OK(trial.submit());
        REQUIRE_OK(comm_group_end(nullptr));
        for (const Trial& trial : trials) trial.verify();
    });
}

}  // namespace
}  // namespace conformance
