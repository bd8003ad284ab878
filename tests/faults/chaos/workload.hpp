#pragma once

#include <comm/comm.h>

#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <vector>

namespace faults {

// Random calls, the same on every rank with the same seed, on two buffers whose contents differ from call to call.
class Workload {
public:
    using Call = std::function<comm_status_t()>;
    // Runs the part of a call that is the library's.
    using Caller = std::function<comm_status_t(const Call&)>;

    // Without requests, every call runs on the caller's thread.
    Workload(unsigned seed, bool with_requests);
    Workload(const Workload&) = delete;
    Workload& operator=(const Workload&) = delete;
    ~Workload();

    // Fails the test if it returns COMM_OK with a wrong result. After a failure it reuses both buffers at once, as a
    // caller may, so that a peer that still trusted them would get a wrong result.
    comm_status_t next_call(comm_t comm, const Caller& caller);
    // Whether nothing has written to the buffers since the failure.
    [[nodiscard]] bool untouched() const;

private:
    std::mt19937 random_;
    bool with_requests_;
    uint32_t calls_ = 0;
    std::vector<uint32_t> ordinary_;
    void* pooled_ = nullptr;
    std::span<uint32_t> in_;
    std::span<uint32_t> out_;
    bool failed_ = false;
};

}  // namespace faults
