#pragma once

#include <functional>
#include <string>

#include "tools/common/job.hpp"
#include "tools/common/library.hpp"
#include "tools/perf/collectives.hpp"

namespace comm::perf {

// A communicator of whichever libnccl.so.2 the loader finds, over the job's ranks and on this thread's GPU.
class Nccl {
public:
    [[nodiscard]] static bool has(const Collective& collective);

    explicit Nccl(const tools::Job& job);
    Nccl(const Nccl&) = delete;
    Nccl& operator=(const Nccl&) = delete;
    ~Nccl();

    // As in "NCCL 2.28.9".
    [[nodiscard]] std::string name() const;
    // What queues the call's like on its stream. Empty if NCCL lacks the type or the operation.
    [[nodiscard]] std::function<void()> bind(const Collective& collective, const Call& call) const;
    void check_health() const;

private:
    void check(int result) const;
    [[nodiscard]] std::function<void()> bind(const char* function, auto... arguments) const;

    tools::Library library_{"libnccl.so.2", "put NCCL's folder in LD_LIBRARY_PATH"};
    void* comm_ = nullptr;
};

}  // namespace comm::perf
