#include "tests/transport/rdma/jobs.hpp"

#include <algorithm>
#include <fstream>
#include <vector>

namespace rdma_jobs {

harness::Job job(int size, const char* transports) {
    return {.size = size, .environment = {{"COMM_TRANSPORTS", transports}}};
}

harness::Job job_on_switch(int size, int cards, const char* transports) {
    harness::Job made = job(size, transports);
    made.environment["COMM_SOCKET_IFNAME"] = "lo";
    made.environment_of = [=](int rank) {
        std::string names;
        for (int card = 0; card < cards; ++card)
            names += fmt::format("{}nic{}", card == 0 ? "=" : ",", rank * cards + card);
        return Environment{{"COMM_IB_HCA", names}, {"COMM_HOST_ID", std::to_string(rank)}};
    };
    return made;
}

void run_logged(const harness::Job& job, const std::function<void(Rank&, const guest::Log&)>& body) {
    harness::run_processes(job, [&](harness::Process& process) {
        const guest::Log log;
        INFO("its log:\n", log.text());
        Rank self{process};
        const comm_bootstrap_t bootstrap = self.bootstrap();
        REQUIRE_OK(comm_init_custom(&self.comm, &bootstrap, nullptr));
        self.barrier();
        body(self, log);
        if (comm_async_error(self.comm) == COMM_OK) {
            REQUIRE_OK(comm_destroy(self.comm));
        } else {
            comm_destroy(self.comm);
        }
    });
}

void await(const char* what, const std::function<bool()>& done) {
    const auto deadline = std::chrono::steady_clock::now() + 1min;
    while (!done()) {
        if (std::chrono::steady_clock::now() > deadline) FAIL("waited a minute for ", std::string(what));
        std::this_thread::sleep_for(10ms);
    }
}

std::span<int> from_pool(size_t bytes) {
    void* memory = nullptr;
    REQUIRE_OK(comm_mem_alloc(bytes, COMM_HOST, &memory));
    return {static_cast<int*>(memory), bytes / sizeof(int)};
}

comm_t copy_of(comm_t parent) {
    comm_t copy = nullptr;
    REQUIRE_OK(comm_split(parent, 0, 0, &copy, nullptr));
    return copy;
}

void fill_for_sum(comm_t comm, std::span<int> send) {
    const int rank = comm_get_rank(comm);
    for (size_t i = 0; i < send.size(); ++i) send[i] = static_cast<int>(i) + rank;
}

comm_status_t sum(comm_t comm, std::span<const int> send, std::span<int> receive) {
    return comm_allreduce(send.data(), receive.data(), send.size(), COMM_INT32, COMM_SUM, comm, nullptr);
}

void check_summed(comm_t comm, std::span<const int> receive) {
    const int size = comm_get_size(comm);
    size_t wrong = 0;
    for (size_t i = 0; i < receive.size(); ++i) {
        wrong += receive[i] != static_cast<int>(i) * size + size * (size - 1) / 2 ? 1U : 0U;
    }
    REQUIRE(wrong == 0);
}

void check_sum(const Rank& self, std::span<int> send, std::span<int> receive) {
    fill_for_sum(self.comm, send);
    REQUIRE_OK(sum(self.comm, send, receive));
    check_summed(self.comm, receive);
}

void check_sum(comm_t comm, size_t bytes) {
    std::vector<int> data(bytes / sizeof(int));
    fill_for_sum(comm, data);
    REQUIRE_OK(sum(comm, data, data));
    check_summed(comm, data);
}

comm_status_t sum_until_failure(const Rank& self, std::span<int> data) {
    comm_status_t status = COMM_OK;
    for (int call = 0; call < 10000 && status == COMM_OK; ++call) status = sum(self.comm, data, data);
    return status;
}

void check_message(comm_t comm) {
    const int rank = comm_get_rank(comm);
    const int size = comm_get_size(comm);
    const int behind = (rank + size - 1) % size;
    int received = -1;
    REQUIRE_OK(comm_group_start());
    REQUIRE_OK(comm_send(&rank, 1, COMM_INT32, (rank + 1) % size, 0, comm, nullptr));
    REQUIRE_OK(comm_recv(&received, 1, COMM_INT32, behind, 0, comm, nullptr));
    REQUIRE_OK(comm_group_end(nullptr));
    REQUIRE(received == behind);
}

void check_left_alone(std::span<int> data, const std::function<void()>& meanwhile) {
    std::ranges::fill(data, -1);
    if (meanwhile) meanwhile();
    std::this_thread::sleep_for(200ms);
    CHECK(std::ranges::count(data, -1) == std::ssize(data));
}

uint64_t total(const Rank& self, uint64_t comm_counters_t::* counter) {
    uint64_t all = 0;
    for (int peer = 0; peer < self.size; ++peer) {
        comm_counters_t counters{};
        counters.size = sizeof counters;
        if (peer != self.rank) REQUIRE_OK(comm_get_counters(self.comm, peer, &counters));
        all += counters.*counter;
    }
    return all;
}

std::string transport_to(const Rank& self, int peer) { return comm_get_transport(self.comm, peer); }

size_t pinned_bytes() {
    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != "VmPin:") {
    }
    size_t kibibytes = 0;
    REQUIRE(static_cast<bool>(status >> kibibytes));
    return kibibytes * kib;
}

}  // namespace rdma_jobs
