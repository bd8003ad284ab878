// Which way the bytes take, without a network card.
#include "tests/gpu/support.hpp"

namespace gpu {
namespace {

using harness::Rank;

constexpr size_t many = 3 * mebi + 5;

TEST_CASE("ranks of one host write to each other's arenas, even on one GPU") {
    for (const int gpus : {1, 2}) {
        harness::Job two = job(2);
        two.prepare = [gpus](int rank) { cuda::use_gpu(rank % gpus); };
        harness::run(two, [](Rank& self) {
            swap_and_sum(self, many);
            if (tier(self.comm, 1 - self.rank) != "ipc") {
                // Two real GPUs may have no path between them.
                require_reason(self.comm, 1 - self.rank, "PEER_ACCESS_UNSUPPORTED");
                return;
            }
            // Each byte is copied into a slot, and no more.
            const comm_counters_t counted = counters(self.comm, 1 - self.rank);
            CHECK(counted.bytes_copied < counted.bytes_sent + counted.bytes_sent / 100);
        });
    }
}

TEST_CASE("if either rank's IPC fails, both stage, and say why" * ONLY_ON_STANDIN) {
    for (const char* const function : {"cuIpcGetMemHandle", "cuIpcOpenMemHandle"}) {
        harness::Job two = job(2);
        two.environment_of = [function](int rank) {
            return harness::Environment{{"STANDIN_FAIL", rank == 1 ? function : ""}};
        };
        harness::run(two, [function](Rank& self) {
            CHECK(tier(self.comm, 1 - self.rank) == "staged");
            require_reason(self.comm, 1 - self.rank, self.rank == 1 ? function : "ipc: rank 1");
            require_reason(self.comm, 1 - self.rank, "gpudirect: shm moves only host memory");
            swap_and_sum(self, many);
        });
    }
}

TEST_CASE("IPC that opens but reads wrong bytes is not used" * ONLY_ON_STANDIN) {
    harness::run(job(2, {{"STANDIN_FAIL", "peer_reads"}}), [](Rank& self) {
        CHECK(tier(self.comm, 1 - self.rank) == "staged");
        require_reason(self.comm, 1 - self.rank, "reads wrong bytes");
        swap_and_sum(self, mebi);
    });
}

TEST_CASE("one rank's setting keeps a pair off IPC") {
    harness::Job two = job(2);
    two.environment_of = [](int rank) {
        return harness::Environment{{"COMM_DEVICE_TIERS", rank == 1 ? "staged" : ""}};
    };
    harness::run(two, [](Rank& self) {
        CHECK(tier(self.comm, 1 - self.rank) == "staged");
        require_reason(self.comm, 1 - self.rank, self.rank == 1 ? "COMM_DEVICE_TIERS" : "rank 1 shares no GPU memory");
        swap_and_sum(self, mebi);
    });
}

TEST_CASE("ranks on different hosts stage over TCP") {
    harness::Job two = job(2, {{"COMM_TRANSPORTS", "shm,tcp"}});
    two.environment_of = [](int rank) { return harness::Environment{{"COMM_HOST_ID", std::to_string(rank)}}; };
    harness::run(two, [](Rank& self) {
        CHECK(tier(self.comm, 1 - self.rank) == "staged");
        require_reason(self.comm, 1 - self.rank, "is on another host");
        swap_and_sum(self, many);
    });
}

// The GPU is held after one copy, so all that happens next happens beside a copy that is not done.
TEST_CASE("a staged chunk travels while the copies of others are outstanding" * ONLY_ON_STANDIN) {
    for (const int gpu_rank : {0, 1}) {
        harness::run(job(2, {{"COMM_TRANSPORTS", "tcp"}}), [gpu_rank](Rank& self) {
            constexpr size_t chunk = mebi / 2;
            Numbers on_host = counting(many, self.rank);
            const Array on_gpu(on_host);
            void* const buffer = self.rank == gpu_rank ? on_gpu.data : on_host.data();
            standin_allow_commands(1);
            REQUIRE_OK(self.rank == 0 ? comm_send(buffer, many, COMM_INT32, 1, 0, self.comm, nullptr)
                                      : comm_recv(buffer, many, COMM_INT32, 0, 0, self.comm, nullptr));
            if (self.rank != gpu_rank) return;
            if (gpu_rank == 0) {
                await([&] { return counters(self.comm, 1).bytes_copied >= 5 * chunk; });
                CHECK(counters(self.comm, 1).bytes_copied / chunk == 5);  // one has left, and four wait for the GPU
            } else {
                await([&] { return counters(self.comm, 0).bytes_received >= 4 * chunk; });
            }
            CHECK(CUDA(cuStreamQuery)(nullptr) == CUDA_ERROR_NOT_READY);
            standin_allow_commands(-1);
            CHECK((on_gpu.read() == counting(many, 0)));
        });
    }
}

TEST_CASE("a process is told which tiers it could use, and why not" * ONLY_ON_STANDIN) {
    harness::run_processes({.size = 1, .environment = {{"COMM_TRANSPORTS", "shm,tcp"}}}, [](harness::Process&) {
        REQUIRE_OK(comm_probe_device_tier(0, "staged", nullptr));
        REQUIRE_OK(comm_probe_device_tier(1, "ipc", nullptr));
        REQUIRE_ERROR(comm_probe_device_tier(0, "gpudirect", nullptr), COMM_ERR_UNSUPPORTED, "tcp moves only host");
        REQUIRE_ERROR(comm_probe_device_tier(2, "staged", nullptr), COMM_ERR_ARGUMENT, "sees 2 GPUs");
        REQUIRE_ERROR(comm_probe_device_tier(0, "nvlink", nullptr), COMM_ERR_ARGUMENT, "nvlink");
        standin_fail("cuIpcGetMemHandle");
        REQUIRE_ERROR(comm_probe_device_tier(0, "ipc", nullptr), COMM_ERR_DEVICE, "cuIpcGetMemHandle");
    });
    harness::run_processes({.size = 1, .environment = {{"STANDIN_GPUS", "0"}}}, [](harness::Process&) {
        REQUIRE_ERROR(comm_probe_device_tier(0, "staged", nullptr), COMM_ERR_UNSUPPORTED, "CUDA_ERROR_NO_DEVICE");
    });
}

// The toolkit's stub has every symbol of the real driver, and each only fails.
TEST_CASE("NVIDIA's own library has every function, and one that cannot start is no GPU" * ONLY_ON_STANDIN) {
    harness::run_processes({.size = 1}, [](harness::Process&) {
        if (dlopen(CUDA_STUB, RTLD_NOW) == nullptr) {
            MESSAGE("skipped: the CUDA Toolkit has no stub of libcuda");
            return;
        }
        REQUIRE_ERROR(comm_probe_device_tier(0, "staged", nullptr), COMM_ERR_UNSUPPORTED, "cuInit gave", "(34)");
        comm_t comm = nullptr;
        REQUIRE_OK(comm_init(&comm, nullptr));
        CHECK(comm_get_device(comm) == COMM_HOST);
        int32_t number = 0;
        REQUIRE_OK(comm_mem_register(&number, sizeof number));
        REQUIRE_OK(comm_mem_deregister(&number));
        REQUIRE_OK(comm_destroy(comm));
    });
}

TEST_CASE("the stand-in faults when the host touches GPU memory" * ONLY_ON_STANDIN) {
    const std::string failures = harness::failures_of(
        job(1), [](harness::Process&) { *static_cast<volatile int32_t*>(Array(Numbers(1)).data) = 1; });
    CHECK(!failures.empty());
}

}  // namespace
}  // namespace gpu
