// The counters of each link.
#include "tests/api/helpers.hpp"

namespace {

using harness::Rank;

comm_counters_t counters_of(const Rank& self, int peer) {
    comm_counters_t counters{};
    counters.size = sizeof counters;
    REQUIRE_OK(comm_get_counters(self.comm, peer, &counters));
    return counters;
}

}  // namespace

TEST_CASE("counters hold exactly the callers' bytes, for the peer that they went to") {
    run_on_shm_and_tcp({3, {{"COMM_ALGORITHM", "direct"}}}, [](Rank& self) {
        const int next = (self.rank + 1) % 3;
        const int previous = (self.rank + 2) % 3;
        for (const size_t bytes : {1U, 41U, 5000U, 1'000'003U}) {
            const comm_counters_t ahead = counters_of(self, next);
            const comm_counters_t behind = counters_of(self, previous);
            self.barrier();
            const std::vector<char> in(bytes);
            std::vector<char> out(3 * bytes);
            REQUIRE_OK(comm_allgather(in.data(), out.data(), bytes, COMM_INT8, self.comm, nullptr));
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(comm_send(in.data(), bytes, COMM_INT8, next, 0, self.comm, nullptr));
            REQUIRE_OK(comm_recv(out.data(), bytes, COMM_INT8, previous, 0, self.comm, nullptr));
            REQUIRE_OK(comm_group_end(nullptr));
            CHECK(counters_of(self, next).bytes_sent - ahead.bytes_sent == 2 * bytes);
            CHECK(counters_of(self, next).bytes_received - ahead.bytes_received == bytes);
            CHECK(counters_of(self, next).messages_sent >= ahead.messages_sent + 2);
            CHECK(counters_of(self, previous).bytes_sent - behind.bytes_sent == bytes);
            CHECK(counters_of(self, previous).bytes_received - behind.bytes_received == 2 * bytes);
        }
    });
}

TEST_CASE("the time asleep is charged to the peer that was waited for") {
    run_on_shm_and_tcp({3}, [](Rank& self) {
        char word = 0;
        const auto pass = [&](int from) {
            if (self.rank == from) REQUIRE_OK(comm_send(&word, 1, COMM_INT8, 0, 0, self.comm, nullptr));
            if (self.rank == 0) REQUIRE_OK(comm_recv(&word, 1, COMM_INT8, from, 0, self.comm, nullptr));
        };
        pass(1);
        pass(2);
        const uint64_t prompt = self.rank == 0 ? counters_of(self, 1).nanoseconds_stalled : 0;
        const uint64_t late = self.rank == 0 ? counters_of(self, 2).nanoseconds_stalled : 0;
        self.barrier();
        if (self.rank == 2) std::this_thread::sleep_for(std::chrono::seconds(1));
        pass(2);
        if (self.rank == 0) {
            CHECK(counters_of(self, 2).nanoseconds_stalled - late > 100'000'000);
            CHECK(counters_of(self, 1).nanoseconds_stalled == prompt);
        }
        self.barrier();
    });
}
