#include <algorithm>
#include <chrono>
#include <future>
#include <list>
#include <thread>

#include "tests/conformance/gpu_buffer.hpp"
#include "tests/conformance/suite.hpp"

namespace conformance {
namespace {

// A group of calls in flight.
class Flight {
public:
    Flight(const Suite& suite, std::vector<Trial> trials)
        : trials_(std::move(trials)), captured_(suite.captures(trials_)) {
        const auto submit = [this](void* stream) {
            REQUIRE_OK(comm_group_start());
            for (const Trial& trial : trials_) REQUIRE_OK(trial.submit(stream));
            REQUIRE_OK(comm_group_end(&request_));
        };
        captured_ ? replay(1, submit) : submit(nullptr);
    }

    // Awaits it in one of the four ways that there are, and verifies it.
    void land(uint64_t way) {
        int done = 0;
        if (way % 4 == 0) REQUIRE_OK(comm_wait(request_));
        while (way % 4 == 1 && done == 0) REQUIRE_OK(comm_wait_for(request_, 0.001, &done));
        while (way % 4 == 2 && done == 0) {
            REQUIRE_OK(comm_test(request_, &done));
            std::this_thread::sleep_for(std::chrono::microseconds(100));
        }
        if (way % 4 == 3) {
            auto promise = std::make_unique<std::promise<comm_status_t>>();
            auto status = promise->get_future();
            REQUIRE_OK(comm_request_on_done(request_, fulfil, promise.release()));
            REQUIRE_OK(comm_request_free(request_));
            REQUIRE(status.get() == COMM_OK);
        } else {
            REQUIRE_OK(comm_request_free(request_));
        }
        if (captured_) await_replays();
        for (const Trial& trial : trials_) trial.verify();
    }

private:
    static void fulfil(void* context, comm_status_t status) {
        std::unique_ptr<std::promise<comm_status_t>>(static_cast<std::promise<comm_status_t>*>(context))
            ->set_value(status);
    }

    std::vector<Trial> trials_;
    bool captured_;
    comm_request_t request_ = nullptr;
};

TEST_CASE("many requests may be in flight, and be awaited in any order and way") {
    run_jobs([](Suite& suite) {
        std::vector<Flight> flights;
        for (int i = 0; i < suite.setup.by_length(100, 16); ++i) {
            flights.emplace_back(suite, std::vector{Trial(suite.draw_any(100'000), suite.comm)});
        }
        std::mt19937_64 own(static_cast<uint64_t>(suite.rank));
        std::ranges::shuffle(flights, own);
        for (Flight& flight : flights) flight.land(own());
    });
}

TEST_CASE("a split orders its ranks by key, and its parts work side by side") {
    run_jobs([](Suite& suite) {
        const auto color_of = [](int rank) { return rank % 5 == 2 ? COMM_NO_COLOR : rank % 2 * 1000; };
        const auto key_of = [](int rank) { return -(rank / 4); };
        comm_t part = suite.comm;
        REQUIRE_OK(comm_split(suite.comm, color_of(suite.rank), key_of(suite.rank), &part, nullptr));
        REQUIRE((part == nullptr) == (color_of(suite.rank) == COMM_NO_COLOR));
        if (part != nullptr) {
            std::vector<int> members;
            for (int rank = 0; rank < suite.size; ++rank) {
                if (color_of(rank) == color_of(suite.rank)) members.push_back(rank);
            }
            std::ranges::stable_sort(members, {}, key_of);
            Suite within(suite.setup, suite.self, part, static_cast<uint64_t>(color_of(suite.rank)));
            REQUIRE(within.size == std::ssize(members));
            REQUIRE(members.at(static_cast<size_t>(within.rank)) == suite.rank);
            for (const Kind kind : all_kinds()) within.check(within.draw(kind, within.below(50'000)));
            for (int rank = 0; const int member : members) {
                const std::string transport = suite.setup.transport_between(suite.rank, member);
                if (!transport.empty()) CHECK(comm_get_transport(part, rank) == transport);
                CHECK(comm_get_parent_rank(part, rank++) == member);
            }
        }
        suite.check(suite.draw(Kind::allreduce, 1000));
        if (part != nullptr) REQUIRE_OK(comm_destroy(part));
        suite.check(suite.draw(Kind::alltoall, 1000));
    });
}

// Blocking calls and groups, on a communicator and on a part of it that is now and then made anew.
void random_sequence(Suite& whole, int steps) {
    std::mt19937_64 own(whole.setup.seed + static_cast<uint64_t>(whole.rank));
    std::optional<Suite> part;
    std::list<Flight> flights;
    const auto land_until = [&](size_t left) {
        for (; flights.size() > left; flights.pop_front()) flights.front().land(own());
    };
    const auto end_part = [&] {
        land_until(0);
        if (part) REQUIRE_OK(comm_destroy(part->comm));
    };
    const auto some_suite = [&]() -> Suite& { return whole.below(3) == 0 ? *part : whole; };

    for (int step = 0; step < steps; ++step) {
        if (own() % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds(own() % 2000));
        if (!part || whole.below(60) == 0) {
            end_part();
            const int color = whole.rank % static_cast<int>(1 + whole.below(3));
            comm_t comm = nullptr;
            REQUIRE_OK(comm_split(whole.comm, color, static_cast<int>(own() % 100), &comm, nullptr));
            part.emplace(whole.setup, whole.self, comm, whole.below(1'000'000) + static_cast<uint64_t>(color));
        } else if (whole.below(2) == 0) {
            Suite& suite = some_suite();
            suite.check(suite.draw_any(600'000));
        } else {
            std::vector<Trial> trials;
            for (size_t calls = 1 + whole.below(3); calls > 0; --calls) {
                Suite& suite = some_suite();
                trials.emplace_back(suite.draw_any(600'000), suite.comm);
            }
            flights.emplace_back(whole, std::move(trials));
            land_until(own() % 6);
        }
    }
    end_part();
}

TEST_CASE("random sequences of calls, with ranks randomly delayed, match the reference") {
    run_jobs([](Suite& suite) { random_sequence(suite, suite.setup.by_length(300, 40)); });
}

}  // namespace
}  // namespace conformance
