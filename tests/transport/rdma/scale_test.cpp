// What a rank pays for its peers and its communicators.
#include <filesystem>
#include <vector>

#include "tests/transport/rdma/jobs.hpp"
#include "tests/transport/rdma/shim.hpp"

using namespace rdma_jobs;

TEST_SUITE_BEGIN("scale");

namespace {

void check_alltoall(const Rank& self, size_t bytes_per_peer) {
    const size_t block = bytes_per_peer / sizeof(int);
    std::vector<int> send(block * static_cast<size_t>(self.size));
    std::vector<int> expected(send.size());
    for (size_t i = 0; i < send.size(); ++i) {
        const auto peer = static_cast<int>(i / block);
        send[i] = self.rank * self.size + peer;
        expected[i] = peer * self.size + self.rank;
    }
    std::vector<int> received(send.size());
    REQUIRE_OK(comm_alltoall(send.data(), received.data(), block, COMM_INT32, self.comm, nullptr));
    REQUIRE((received == expected));
}

ptrdiff_t open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

TEST_CASE("among 16 ranks a peer pins at most 16 KiB a rail, and 100 communicators add no queue pair or descriptor") {
    harness::run(job(16), [](Rank& self) {
        constexpr size_t rails = 2;
        const auto peers = static_cast<size_t>(self.size - 1);
        const size_t most_pinned = 16 * mib + 16 * kib * peers * rails;
        check_alltoall(self, 96 * kib);
        self.barrier();
        CHECK(pinned_bytes() > 0);
        CHECK(pinned_bytes() <= most_pinned);
        CHECK(shim::queue_pairs().size() >= peers * rails);
        const size_t queue_pairs = shim::queue_pairs_ever_made();
        const ptrdiff_t descriptors = open_descriptors();

        std::vector<comm_t> copies(100);
        for (comm_t& copy : copies) {
            copy = copy_of(self.comm);
            check_sum(copy, 8);
        }
        check_message(copies.back());
        self.barrier();
        CHECK(shim::queue_pairs_ever_made() == queue_pairs);
        CHECK(open_descriptors() <= descriptors);
        CHECK(pinned_bytes() <= most_pinned);
        self.barrier();
        for (comm_t copy : copies) REQUIRE_OK(comm_destroy(copy));
    });
}

}  // namespace

TEST_SUITE_END();
