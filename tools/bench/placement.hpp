// How far apart two ranks' cores are. A virtual machine's cores move between dies within seconds, which changes every
// library's times severalfold.
#pragma once

#include <fcntl.h>
#include <mpi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <string>

#include "library.hpp"

namespace bench {

// A cache line that ranks 0 and 1 pass back and forth. Both make every call.
class SharedLine {
public:
    explicit SharedLine(int rank) : rank_(rank) {
        const int own = memfd_create("line", MFD_CLOEXEC);
        std::array<int, 2> of_first{getpid(), own};
        MPI_Bcast(of_first.data(), 2, MPI_INT, 0, MPI_COMM_WORLD);
        const std::string path = "/proc/" + std::to_string(of_first[0]) + "/fd/" + std::to_string(of_first[1]);
        const int shared = open(path.c_str(), O_RDWR | O_CLOEXEC);
        if (shared < 0 || ftruncate(shared, sizeof(Counter)) != 0) fail("cannot share " + path);
        void* const memory = mmap(nullptr, sizeof(Counter), PROT_READ | PROT_WRITE, MAP_SHARED, shared, 0);
        if (memory == MAP_FAILED) fail("cannot map " + path);
        counter_ = static_cast<Counter*>(memory);
        MPI_Barrier(MPI_COMM_WORLD);
        close(shared);
        close(own);
    }
    SharedLine(const SharedLine&) = delete;
    SharedLine& operator=(const SharedLine&) = delete;
    ~SharedLine() { munmap(counter_, sizeof(Counter)); }

    double round_trip_seconds() {
        constexpr int batches = 5;
        constexpr int trips = 200;
        double least = std::numeric_limits<double>::infinity();
        for (int batch = 0; batch < batches; ++batch) {
            const double start = MPI_Wtime();
            for (int trip = 0; trip < trips; ++trip, passes_ += 2) {
                while (counter_->load(std::memory_order_acquire) != passes_ + rank_) {
                }
                counter_->store(passes_ + rank_ + 1, std::memory_order_release);
            }
            least = std::min(least, MPI_Wtime() - start);
        }
        return least / trips;
    }

private:
    using Counter = std::atomic<long>;

    int rank_;
    Counter* counter_ = nullptr;
    long passes_ = 0;
};

}  // namespace bench
