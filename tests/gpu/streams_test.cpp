// When calls on streams begin and end, and what is refused.
#include "tests/gpu/support.hpp"

namespace gpu {
namespace {

using harness::Rank;

constexpr int32_t bytes_of_one = 0x01010101;

TEST_CASE("a call follows the work before it, holds back the work after it, and does not block the host") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(1000, 0));
        const Array after(Numbers(1000, 0));
        CUstream stream = make_stream();
        Gate gate(stream);
        REQUIRE_CUDA(cuMemsetD8Async, array.address(), 1, array.bytes(), stream);
        REQUIRE_OK(array.sum(self.comm, stream));
        REQUIRE_CUDA(cuMemcpyDtoDAsync, after.address(), array.address(), array.bytes(), stream);
        self.barrier();
        CHECK(counters(self.comm, 1 - self.rank).bytes_sent < array.bytes());
        gate.open();
        CHECK((after.read(stream) == Numbers(1000, 2 * bytes_of_one)));
    });
}

TEST_CASE("a group joins all its streams") {
    harness::run(job(2), [](Rank& self) {
        const std::array arrays{Array(Numbers(10, 1)), Array(Numbers(10, 0))};
        const std::array streams{make_stream(), make_stream()};
        if (self.rank == 1) self.barrier();
        Gate gate(streams[1]);
        REQUIRE_CUDA(cuMemsetD8Async, arrays[1].address(), 1, arrays[1].bytes(), streams[1]);
        REQUIRE_OK(comm_group_start());
        for (size_t i = 0; i < 2; ++i) REQUIRE_OK(arrays.at(i).sum(self.comm, streams.at(i)));
        REQUIRE_OK(comm_group_end(nullptr));
        gate.open();
        if (self.rank == 0) {
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
            for (CUstream stream : streams) CHECK(CUDA(cuStreamQuery)(stream) == CUDA_ERROR_NOT_READY);
            self.barrier();
        }
        CHECK((arrays[1].read(streams[1]) == Numbers(10, 2 * bytes_of_one)));
        CHECK((arrays[0].read(streams[0]) == Numbers(10, 2)));
    });
}

TEST_CASE("host memory is ordered on a stream only if the call names one") {
    harness::run(job(2), [](Rank& self) {
        int32_t number = 1;
        REQUIRE_OK(comm_allreduce(&number, &number, 1, COMM_INT32, COMM_SUM, self.comm, nullptr));
        CHECK(number == 2);
        CUstream stream = make_stream();
        Gate gate(stream);
        REQUIRE_OK(comm_allreduce(&number, &number, 1, COMM_INT32, COMM_SUM, self.comm, stream));
        number = 10;
        gate.open();
        REQUIRE_CUDA(cuStreamSynchronize, stream);
        CHECK(number == 20);
    });
}

TEST_CASE("a reduction's function is refused a call on its own communicator, on a stream too") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(10, 1));
        CUstream stream = make_stream();
        comm_status_t inner = COMM_OK;
        std::function<void()> call_own = [&] { inner = array.sum(self.comm, stream); };
        const auto combine = [](void* context, const void* /*in*/, void* /*inout*/, size_t /*count*/) {
            (*static_cast<std::function<void()>*>(context))();
            return 0;
        };
        const comm_reduction_t how{sizeof(int32_t), combine, &call_own, 1};
        int32_t number = 0;
        REQUIRE_OK(comm_allreduce_custom(&number, &number, 1, &how, self.comm, nullptr));
        CHECK(inner == COMM_ERR_ARGUMENT);
        REQUIRE_OK(array.sum(self.comm, stream));
        CHECK((array.read(stream) == Numbers(10, 2)));
    });
}

TEST_CASE("a message that comes before its receive reaches the GPU") {
    harness::run(job(2), [](Rank& self) {
        const Array small(counting(8000, 5 * self.rank));
        const Array last(counting(3, self.rank));
        if (self.rank == 0) {
            REQUIRE_OK(comm_send(small.data, small.count, COMM_INT32, 1, 1, self.comm, nullptr));
            REQUIRE_OK(comm_send(last.data, last.count, COMM_INT32, 1, 2, self.comm, nullptr));
        } else {
            REQUIRE_OK(comm_recv(last.data, last.count, COMM_INT32, 0, 2, self.comm, nullptr));
            REQUIRE_OK(comm_recv(small.data, small.count, COMM_INT32, 0, 1, self.comm, nullptr));
        }
        CHECK((small.read() == counting(8000, 0)));
        CHECK((last.read() == counting(3, 0)));
    });
}

TEST_CASE("one thread drives ranks that share a GPU and ranks that do not") {
    harness::run_processes(job(1), [](harness::Process&) {
        constexpr size_t size = 3;
        comm_unique_id_t id{};
        REQUIRE_OK(comm_get_unique_id(&id));
        std::array<comm_t, size> comms{};
        std::vector<std::future<comm_status_t>> inits;
        std::vector<Array> arrays;
        std::vector<CUstream> streams;
        for (int rank = 0; comm_t& comm : comms) {
            comm_config_t config = COMM_CONFIG_INIT;
            config.device = cuda::use_gpu(rank % 2);
            arrays.emplace_back(Numbers(300'000, rank));
            streams.push_back(make_stream());
            inits.push_back(std::async([&, rank, config] { return comm_init_rank(&comm, size, &id, rank, &config); }));
            ++rank;
        }
        for (auto& init : inits) REQUIRE(init.get() == COMM_OK);
        CHECK(tier(comms[0], 2) == "ipc");

        REQUIRE_OK(comm_group_start());
        for (size_t rank = 0; rank < size; ++rank) REQUIRE_OK(arrays[rank].sum(comms.at(rank), streams[rank]));
        REQUIRE_OK(comm_group_end(nullptr));
        for (size_t rank = 0; rank < size; ++rank) {
            cuda::use_gpu(static_cast<int>(rank % 2));
            CHECK((arrays[rank].read(streams[rank]) == Numbers(300'000, 3)));
        }
        for (comm_t comm : comms) REQUIRE_OK(comm_destroy(comm));
    });
}

#if CUDA_VERSION >= 12050
TEST_CASE("a call runs on a green context's stream, within its multiprocessors") {
    harness::run(job(2), [](Rank& self) {
        const Array array(Numbers(mebi, 1));
        CUdevice device = 0;
        CUdevResource all{};
        CUdevResource part{};
        unsigned parts = 1;
        CUdevResourceDesc description = nullptr;
        CUgreenCtx green = nullptr;
        CUstream stream = nullptr;
        REQUIRE_CUDA(cuCtxGetDevice, &device);
        REQUIRE_CUDA(cuDeviceGetDevResource, device, &all, CU_DEV_RESOURCE_TYPE_SM);
        REQUIRE_CUDA(cuDevSmResourceSplitByCount, &part, &parts, &all, nullptr, 0, 2);
        REQUIRE_CUDA(cuDevResourceGenerateDesc, &description, &part, 1);
        REQUIRE_CUDA(cuGreenCtxCreate, &green, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
        REQUIRE_CUDA(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
        REQUIRE_OK(array.sum(self.comm, stream));
        CHECK((array.read(stream) == Numbers(mebi, 2)));

        // Once it is current, the default stream is its own.
        CUcontext context = nullptr;
        REQUIRE_CUDA(cuCtxFromGreenCtx, &context, green);
        REQUIRE_CUDA(cuCtxPushCurrent, context);
        Gate gate(nullptr);
        REQUIRE_OK(array.sum(self.comm, nullptr));
        REQUIRE_CUDA(cuCtxPopCurrent, &context);
        self.barrier();
        CHECK((array.read(nullptr) == Numbers(mebi, 2)));
        self.barrier();
        gate.open();
        REQUIRE_CUDA(cuCtxPushCurrent, context);
        CHECK((array.read(nullptr) == Numbers(mebi, 4)));
    });
}
#endif

// It has no IPC handle, so peers could not map it.
TEST_CASE("a buffer may be virtual memory, and span several allocations") {
    harness::run(job(2), [](Rank& self) {
        CUmemAllocationProp properties{};
        properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = comm_get_device(self.comm);
        size_t grain = 0;
        CUdeviceptr start = 0;
        REQUIRE_CUDA(cuMemGetAllocationGranularity, &grain, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
        REQUIRE_CUDA(cuMemAddressReserve, &start, 2 * grain, 0, 0, 0);
        for (const CUdeviceptr part : {start, start + grain}) {
            CUmemGenericAllocationHandle memory = 0;
            REQUIRE_CUDA(cuMemCreate, &memory, grain, &properties, 0);
            REQUIRE_CUDA(cuMemMap, part, grain, 0, memory, 0);
            REQUIRE_CUDA(cuMemRelease, memory);
        }
        const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        REQUIRE_CUDA(cuMemSetAccess, start, 2 * grain, &access, 1);

        Array across(Numbers(100'000));
        across.data = reinterpret_cast<void*>(start + grain - across.bytes() / 2);  // NOLINT(performance-no-int-to-ptr)
        REQUIRE_CUDA(cuMemsetD8, across.address(), 1, across.bytes());
        REQUIRE_OK(comm_mem_register(across.data, across.bytes()));
        REQUIRE_OK(across.sum(self.comm, nullptr));
        CHECK((across.read() == Numbers(across.count, 2 * bytes_of_one)));
        REQUIRE_OK(comm_mem_deregister(across.data));
    });
}

TEST_CASE("a communicator launches more kernels than its log has entries" * ONLY_ON_STANDIN) {
    harness::run(job(1), [](Rank& self) {
        const Array in(Numbers(1, 5));
        const Array out(Numbers(1));
        CUstream stream = make_stream();
        for (int call = 0; call < 5000; ++call)
            REQUIRE_OK(comm_allgather(in.data, out.data, 1, COMM_INT32, self.comm, stream));
        CHECK((out.read(stream) == Numbers(1, 5)));
    });
}

TEST_CASE("memory and streams that the communicator's GPU cannot use are refused" * ONLY_ON_STANDIN) {
    harness::run(job(1), [](Rank& self) {
        const Array own(Numbers(10, 1));
        Numbers pageable(10);
        cuda::use_gpu(1);
        const Array foreign(Numbers(10, 1));
        REQUIRE_ERROR(foreign.sum(self.comm, nullptr), COMM_ERR_ARGUMENT, "send is on GPU 1");
        REQUIRE_ERROR(own.sum(self.comm, make_stream()), COMM_ERR_ARGUMENT, "stream is not of", "GPU 0");
        REQUIRE_ERROR(comm_allreduce(own.data, pageable.data(), 10, COMM_INT32, COMM_SUM, self.comm, nullptr),
                      COMM_ERR_ARGUMENT, "cannot reach");

        REQUIRE_OK(own.sum(self.comm, nullptr));
        CUdevice current = 0;
        REQUIRE_CUDA(cuCtxGetDevice, &current);
        CHECK(current == 1);
    });
}

TEST_CASE("a communicator without a device refuses pool memory on a GPU") {
    harness::run({.size = 1}, [](Rank& self) {
        cuda::use_gpu(0);
        REQUIRE_ERROR(Array(Numbers(10), true).sum(self.comm, nullptr), COMM_ERR_ARGUMENT, "has no device");
    });
}

TEST_CASE("a process that does not use CUDA never loads it") {
    harness::run({.size = 2}, [](Rank& self) {
        int32_t number = 1;
        REQUIRE_OK(comm_mem_register(&number, sizeof number));
        REQUIRE_OK(comm_allreduce(&number, &number, 1, COMM_INT32, COMM_SUM, self.comm, nullptr));
        REQUIRE_OK(comm_mem_deregister(&number));
        CHECK(comm_get_device(self.comm) == COMM_HOST);
        CHECK(tier(self.comm, 1 - self.rank) == "none");
        CHECK(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) == nullptr);
    });
}

TEST_CASE("pool memory that is freed during a call is given back later, by a caller's thread" * ONLY_ON_STANDIN) {
    harness::run(job(2), [](Rank& self) {
        const Array pooled(Numbers(10, 1), true);
        const Array result(Numbers(10, 0));
        CUstream stream = make_stream();
        Gate gate(stream);
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_allreduce(pooled.data, result.data, 10, COMM_INT32, COMM_SUM, self.comm, stream));
        REQUIRE_OK(comm_group_end(&request));
        REQUIRE_OK(comm_mem_free(pooled.data));
        gate.open();
        REQUIRE_OK(comm_wait(request));
        CHECK((result.read(stream) == Numbers(10, 2)));
        CHECK(standin_calls("cuMemFree") == 0);
        REQUIRE_OK(comm_mem_free(Array(Numbers(1), true).data));
        CHECK(standin_calls("cuMemFree") == 2);
    });
}

}  // namespace
}  // namespace gpu
