// The tools' own use of a GPU, as any program that passes libcomm device buffers has. libcuda is opened at run time.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "tools/common/job.hpp"

namespace comm::tools {

// Each GPU's, by ordinal. Throws, with the cause, if there is none.
[[nodiscard]] std::vector<std::string> gpu_names();

// Makes a GPU this thread's for good, and owns a stream on it.
class Gpu {
public:
    using Memory = std::unique_ptr<std::byte, void (*)(void*)>;

    explicit Gpu(int ordinal);

    [[nodiscard]] int ordinal() const { return ordinal_; }
    [[nodiscard]] void* stream() const { return stream_.get(); }
    // Whether the stream has done all its work.
    [[nodiscard]] bool idle() const;

    [[nodiscard]] Memory allocate(size_t bytes) const;
    // Each follows the stream's work, and waits for the copy.
    void upload(std::byte* to, std::span<const std::byte> from) const;
    void download(std::span<std::byte> to, const std::byte* from) const;

private:
    int ordinal_;
    std::unique_ptr<void, void (*)(void*)> stream_{nullptr, nullptr};
};

// Runs `body` on the job's ranks, in a second communicator that has GPUs. The ranks of a host take its GPUs in turn.
void run_on_gpus(const Job& job, const std::function<void(const Job&, const Gpu&)>& body);

}  // namespace comm::tools
