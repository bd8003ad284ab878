// Queues the kernel, or adds it to a graph.
//
// A workspace's kernels must run one at a time, whichever streams and graphs they come from. So each follows the
// workspace's event and records it anew. In a graph those two are nodes, which act when the graph is launched.
#include <algorithm>

#include "lib/gpu/cuda/workspace.hpp"
#include "lib/gpu/kernel/context.hpp"

namespace comm::gpu {

class KernelLaunch {
public:
    KernelLaunch(std::span<const KernelRow> rows, std::span<void* const> streams)
        : rows_(rows),
          first_(workspace_of(rows.front())),
          current_(first_.context_of_default_stream()),
          stream_(static_cast<CUstream>(streams.front())),
          other_streams_(streams.subspan(1)) {}

    void enqueue() const {
        kernel::KernelArguments arguments{};
        size_t bytes = write_arguments(arguments);
        for (void* const other : other_streams_) join(static_cast<CUstream>(other), stream_);
        for (const KernelRow& row : rows_)
            row.recording ? follow_in_graph(row) : wait(stream_, workspace_of(row).passed_.get());
        std::array<void*, 5> parameter{CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                                       CU_LAUNCH_PARAM_END};
        const Context& context = first_.context_;
        cuda().cuLaunchKernel(context.kernel, blocks_for(arguments.lanes), 1, 1, context.threads, 1, 1,
                              sizeof(kernel::BlockState), stream_, nullptr, parameter.data());
        for (const KernelRow& row : rows_)
            row.recording ? record_in_graph(row) : cuda().cuEventRecord(workspace_of(row).passed_.get(), stream_);
        for (void* const other : other_streams_) join(stream_, static_cast<CUstream>(other));
    }

private:
    static CudaWorkspace& workspace_of(const KernelRow& row) { return *static_cast<CudaWorkspace*>(row.workspace); }
    static void wait(CUstream stream, CUevent event) { cuda().cuStreamWaitEvent(stream, event, CU_EVENT_WAIT_DEFAULT); }

    void join(CUstream from, CUstream into) const {
        cuda().cuEventRecord(first_.reached_.get(), from);
        wait(into, first_.reached_.get());
    }

    // A kernel holds its multiprocessors while it waits for peers, so it leaves most to the computation. Ranks that
    // share the GPU must all fit on it at once, with two communicators each. The blocks get even numbers of lanes.
    [[nodiscard]] unsigned blocks_for(unsigned lanes) const {
        const unsigned kernels = 2 * first_.sharers_;
        unsigned most = first_.context_.multiprocessors / std::max(kernels, 3U);
        if (const std::optional<unsigned> green = StreamContext::of(stream_).green_multiprocessors)
            most = std::min(most, *green / kernels);
        return static_cast<unsigned>(divide_up(lanes, divide_up(lanes, std::max(most, 1U))));
    }

    // Returns how many of their bytes are used, since only those need to travel.
    size_t write_arguments(kernel::KernelArguments& arguments) const {
        const MutableBytes payload = mutable_bytes_of(arguments.payload);
        size_t used = rows_.size() * sizeof(kernel::Row);
        for (const KernelRow& row : rows_) {
            CudaWorkspace& workspace = workspace_of(row);
            uint64_t program = used;
            if (row.program.size() <= payload.size() - used) {
                copy_bytes(payload.subspan(used), row.program);
                used += row.program.size();
            } else {
                *row.memory = workspace.programs().copy_of(row.program);
                program = device_pointer(row.memory->get());
            }
            const kernel::Row written{device_pointer(workspace.state_.get()), program,
                                      static_cast<uint32_t>(row.program.size()), static_cast<uint16_t>(arguments.lanes),
                                      static_cast<uint16_t>(row.lanes)};
            copy_bytes(payload.subspan(arguments.rows++ * sizeof written), bytes_of(written));
            arguments.lanes += row.lanes;
        }
        return offsetof(kernel::KernelArguments, payload) + used;
    }

    // An entry is free again once its graph is gone.
    static CudaWorkspace::Capture& capture_of(const KernelRow& row, CaptureId id) {
        std::list<CudaWorkspace::Capture>& captures = workspace_of(row).captures_;
        const auto is_free = [](const CudaWorkspace::Capture& one) { return one.recording.expired(); };
        auto found = std::ranges::find_if(captures, [&](const auto& one) { return one.id == id && !is_free(one); });
        if (found != captures.end()) return *found;
        found = std::ranges::find_if(captures, is_free);
        CudaWorkspace::Capture& capture = found != captures.end() ? *found : captures.emplace_back();
        capture.id = id;
        capture.recording = row.recording;
        capture.record = nullptr;
        return capture;
    }

    void follow_in_graph(const KernelRow& row) const {
        const CaptureInfo info = CaptureInfo::of(stream_);
        keep_alive(info.graph, row.recording);
        const CudaWorkspace::Capture& capture = capture_of(row, info.id);
        if (capture.record != nullptr) return wait(stream_, capture.passed.get());
        cuda().cuStreamWaitEvent(stream_, workspace_of(row).passed_.get(), CU_EVENT_WAIT_EXTERNAL);
    }

    // The node that records is a leaf, so that the graph's other work does not wait for it.
    void record_in_graph(const KernelRow& row) const {
        CaptureInfo info = CaptureInfo::of(stream_, true);
        CudaWorkspace::Capture& capture = capture_of(row, info.id);
        if (capture.record != nullptr) info.latest.push_back(capture.record);
        cuda().cuGraphAddEventRecordNode(&capture.record, info.graph, info.latest.data(), info.latest.size(),
                                         workspace_of(row).passed_.get());
        cuda().cuEventRecord(capture.passed.get(), stream_);
    }

    static void keep_alive(CUgraph graph, const std::shared_ptr<void>& recording) {
        auto reference = std::make_unique<std::shared_ptr<void>>(recording);
        CUuserObject object = nullptr;
        cuda().cuUserObjectCreate(
            &object, reference.get(), [](void* own) { delete static_cast<std::shared_ptr<void>*>(own); }, 1,
            CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
        std::ignore = reference.release();
        const OnExit release([object] { cuda().cuUserObjectRelease.unchecked(object, 1); });
        cuda().cuGraphRetainUserObject(graph, object, 1, 0);
    }

    std::span<const KernelRow> rows_;
    const CudaWorkspace& first_;
    Current current_;
    CUstream stream_;
    std::span<void* const> other_streams_;
};

void enqueue_kernel(std::span<const KernelRow> rows, std::span<void* const> streams) {
    if (rows.size() > kernel::KernelArguments::most_rows) {
        throw Error(COMM_ERR_UNSUPPORTED, "a group has more than {} communicators on one GPU",
                    kernel::KernelArguments::most_rows);
    }
    KernelLaunch(rows, streams).enqueue();
}

}  // namespace comm::gpu
