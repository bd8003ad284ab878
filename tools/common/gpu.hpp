// The tools' own use of a GPU, as any program that passes libcomm device buffers has. libcuda is opened at run time.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "tools/common/job.hpp"

namespace comm::tools {

// Whether NVIDIA's driver is installed, even if it shows no GPU.
[[nodiscard]] bool has_gpu_driver();

// Each GPU's, by ordinal. Throws, with the cause, if there is none.
[[nodiscard]] std::vector<std::string> gpu_names();

struct GpuChoice {
    std::optional<int> ordinal;  // none: the ranks of a host take its GPUs in turn
    bool default_stream = false;
};

// Makes a GPU this thread's for good, and has a stream on it.
class Gpu {
public:
    using Memory = std::unique_ptr<std::byte, void (*)(void*)>;
    using Graph = std::unique_ptr<void, void (*)(void*)>;

    Gpu(int ordinal, bool default_stream);

    [[nodiscard]] int ordinal() const { return ordinal_; }
    // As in "[0000:3b:00] NVIDIA H100".
    [[nodiscard]] std::string describe() const;
    [[nodiscard]] void* stream() const { return stream_.get(); }
    // Whether the stream has done all its work.
    [[nodiscard]] bool idle() const;

    [[nodiscard]] Memory allocate(size_t bytes) const;
    // Each follows the stream's work, and waits for the copy.
    void upload(std::byte* to, std::span<const std::byte> from) const;
    void download(std::span<std::byte> to, const std::byte* from) const;

    // What `queue` puts on the stream, which is not run until it is launched.
    [[nodiscard]] Graph capture(const std::function<void()>& queue) const;
    void launch(const Graph& graph) const;

private:
    int ordinal_;
    std::unique_ptr<void, void (*)(void*)> stream_{nullptr, nullptr};
};

// Runs `body` on the job's ranks, in a second communicator that has GPUs.
void run_on_gpus(const Job& job, const std::function<void(const Job&, const Gpu&)>& body, const GpuChoice& choice = {});

}  // namespace comm::tools
