// Capture, graphs and their user objects.
#include <pthread.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "tests/gpu/driver/standin.hpp"

// A graph that cannot change any more.
struct CUgraphExec_st {
    std::vector<std::shared_ptr<const CUgraphNode_st>> nodes;
    std::vector<std::shared_ptr<void>> objects;
    standin::Mark last_launch{};
};

// The caller's references. Graphs have their own.
struct CUuserObject_st {
    std::shared_ptr<void> object;
    unsigned references;
};

namespace standin {
namespace {

std::map<cuuint64_t, CUgraph>& captures() {
    static auto& all = *new std::map<cuuint64_t, CUgraph>;
    return all;
}

CUgraphNode add_node(CUgraph_st& graph, CUgraphNode_st node) {
    return graph.nodes.emplace_back(std::make_shared<CUgraphNode_st>(std::move(node))).get();
}

// Whether every other stream's work comes before the end of the one where the capture began.
bool is_joined(const CUgraph_st& graph) {
    std::set<CUgraphNode> before(graph.streams.front()->latest.begin(), graph.streams.front()->latest.end());
    for (const auto& node : std::views::reverse(graph.nodes)) {
        if (before.contains(node.get())) before.insert(node->after.begin(), node->after.end());
    }
    return std::ranges::all_of(graph.streams, [&](CUstream stream) {
        return std::ranges::all_of(stream->latest, [&](CUgraphNode node) { return before.contains(node); });
    });
}

CUresult report_capture(const char* function, CUstream handle, CUstreamCaptureStatus* status,
                        const std::function<void(const CUstream_st&)>& if_active) {
    return call_on_gpu(function, [&](Gpu& gpu, Lock&) {
        const CUstream_st& stream = stream_of(gpu, handle);
        refuse_implicit_capture(stream);
        *status = stream.capture == nullptr ? CU_STREAM_CAPTURE_STATUS_NONE
                  : stream.capture->spoilt  ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                            : CU_STREAM_CAPTURE_STATUS_ACTIVE;
        if (*status == CU_STREAM_CAPTURE_STATUS_ACTIVE) if_active(stream);
    });
}

template <class T, class Value>
void answer(T* wanted, Value value) {
    if (wanted != nullptr) *wanted = value;
}

}  // namespace

void capture(CUstream_st& stream, CUgraphNode_st node) {
    require(!stream.capture->spoilt, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    node.gpu = stream.gpu;
    node.after = stream.latest;
    stream.latest = {add_node(*stream.capture, std::move(node))};
}

void join_capture(CUstream_st& stream, const CUevent_st& event) {
    const auto found = captures().find(event.capture);
    require(found != captures().end(), CUDA_ERROR_CAPTURED_EVENT);
    require(&stream != &stream.gpu->legacy, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    require(stream.capture == nullptr || stream.capture == found->second, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    if (std::exchange(stream.capture, found->second) == nullptr) stream.capture->streams.push_back(&stream);
    for (CUgraphNode node : event.nodes) {
        if (std::ranges::count(stream.latest, node) == 0) stream.latest.push_back(node);
    }
}

}  // namespace standin

using namespace standin;

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode /*mode*/) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        CUstream_st& stream = stream_of(gpu, handle);
        require(&stream != &gpu.legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        require(stream.capture == nullptr, CUDA_ERROR_ILLEGAL_STATE);
        const auto id = static_cast<cuuint64_t>(count("captures"));
        captures()[id] = stream.capture = new CUgraph_st{id, {&stream}};
    });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        const CUstream_st& stream = stream_of(gpu, handle);
        require(stream.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
        require(stream.capture->streams.front() == &stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        std::unique_ptr<CUgraph_st> ended(stream.capture);
        const bool joined = is_joined(*ended);
        for (CUstream one : ended->streams) {
            one->capture = nullptr;
            one->latest.clear();
        }
        captures().erase(ended->id);
        *graph = nullptr;
        require(!ended->spoilt, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
        *graph = ended.release();
    });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    return report_capture(__func__, stream, status, [](const CUstream_st&) {});
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                const CUgraphNode** nodes,
#if CUDA_VERSION >= 13000
                                const CUgraphEdgeData** /*edges*/,
#endif
                                size_t* count) {
    return report_capture(__func__, handle, status, [&](const CUstream_st& stream) {
        answer(id, stream.capture->id);
        answer(graph, stream.capture);
        answer(nodes, stream.latest.data());
        answer(count, stream.latest.size());
    });
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                                   CUevent event) {
    return call(__func__, [&](Lock&) {
        require(std::set(after, after + count).size() == count);
        *node = add_node(*graph, {.gpu = event->gpu, .records = event, .after = {after, after + count}});
    });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
    return call(__func__, [&](Lock&) {
        require(nodes == nullptr, CUDA_ERROR_NOT_SUPPORTED);
        *count = graph->nodes.size();
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return call(__func__, [&](Lock&) {
        require(!captures().contains(graph->id));
        delete graph;
    });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
    return call(__func__, [&](Lock&) {
        *executable = new CUgraphExec_st{{graph->nodes.begin(), graph->nodes.end()}, graph->objects};
    });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return call(__func__, [&](Lock&) { delete executable; });
}

// It follows the stream's work and the graph's own last launch. Events are read and recorded now, in the nodes' order.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    return call_on_gpu(__func__, [&](Gpu& gpu, Lock&) {
        CUstream_st& stream = stream_of(gpu, handle);
        require(stream.capture == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        const Mark start = submit(stream, {.after = {executable->last_launch}});
        std::map<const CUgraphNode_st*, Mark> marks;
        Work end{.run = [objects = executable->objects] {}};
        for (const auto& node : executable->nodes) {
            Work work = node->work;
            work.after = {start, node->waits_for != nullptr ? node->waits_for->mark : nullptr};
            for (CUgraphNode before : node->after) work.after.push_back(marks.at(before));
            end.after.push_back(marks[node.get()] = enqueue(*node->gpu, std::move(work)));
            if (node->records != nullptr) *node->records = {node->gpu, end.after.back()};
        }
        executable->last_launch = submit(stream, std::move(end));
    });
}

// The destructor runs late, on a thread that must not call CUDA.
CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy, unsigned references,
                            unsigned flags) {
    return call(__func__, [&](Lock&) {
        require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC && references > 0);
        const auto destroy_later = [destroy](void* own) {
            std::thread([=] {
                pthread_setname_np(pthread_self(), "user objects");
                destroy(own);
                const Lock held = lock();
                count("destroyed user objects");
            }).detach();
        };
        *object = new CUuserObject_st{{pointer, destroy_later}, references};
    });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned references) {
    return call(__func__, [&](Lock&) {
        require(references > 0 && references <= object->references);
        object->references -= references;
        if (object->references == 0) delete object;
    });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references, unsigned flags) {
    return call(__func__, [&](Lock&) {
        require(references > 0 && flags == 0);
        graph->objects.push_back(object->object);
    });
}
