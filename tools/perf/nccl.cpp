#include "tools/perf/nccl.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <map>

namespace comm::perf {
namespace {

// Of nccl.h, which the tool builds without. The two lists are in the order of its numbers.
using UniqueId = std::array<char, 128>;
constexpr std::array nccl_types{COMM_INT8,    COMM_UINT8,    COMM_INT32,       COMM_UINT32,
                                COMM_INT64,   COMM_UINT64,   COMM_FLOAT16,     COMM_FLOAT32,
                                COMM_FLOAT64, COMM_BFLOAT16, COMM_FLOAT8_E4M3, COMM_FLOAT8_E5M2};
constexpr std::array nccl_operations{COMM_SUM, COMM_PROD, COMM_MAX, COMM_MIN, COMM_AVG};

// Null if there is none.
const char* function_for(const Collective& collective) {
    static const std::map<std::string_view, const char*> functions{
        {"allreduce", "ncclAllReduce"}, {"reduce", "ncclReduce"},     {"reduce_scatter", "ncclReduceScatter"},
        {"broadcast", "ncclBroadcast"}, {"gather", "ncclGather"},     {"scatter", "ncclScatter"},
        {"allgather", "ncclAllGather"}, {"alltoall", "ncclAlltoAll"}, {"sendrecv", "ncclSend"}};
    const auto found = functions.find(collective.name);
    return found == functions.end() ? nullptr : found->second;
}

int number_in(const auto& list, auto value) { return static_cast<int>(std::ranges::find(list, value) - list.begin()); }

}  // namespace

bool Nccl::has(const Collective& collective) { return function_for(collective) != nullptr; }

Nccl::Nccl(const tools::Job& job) {
    UniqueId id{};
    if (job.rank() == 0) check(library_.call("ncclGetUniqueId", &id));
    // NCCL would wait for ever for a rank that has failed so far, which this notices.
    id = job.gather(id).front();
    check(library_.call("ncclCommInitRank", &comm_, job.size(), id, job.rank()));
}

Nccl::~Nccl() { library_.call(std::uncaught_exceptions() > 0 ? "ncclCommAbort" : "ncclCommDestroy", comm_); }

void Nccl::check(int result) const {
    if (result == 0) return;
    throw std::runtime_error(fmt::format("NCCL failed: {}: {}",
                                         library_.call<const char*>("ncclGetErrorString", result),
                                         library_.call<const char*>("ncclGetLastError", comm_)));
}

void Nccl::check_health() const {
    int result = 0;
    check(library_.call("ncclCommGetAsyncError", comm_, &result));
    check(result);
}

std::string Nccl::name() const {
    if (library_.has("comm_get_version")) return "libcomm's own libnccl, not NCCL";
    int code = 0;
    check(library_.call("ncclGetVersion", &code));
    return fmt::format("NCCL {}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

// The function is looked up here, so that the search is not timed.
std::function<void()> Nccl::bind(const char* function, auto... arguments) const {
    return [=, this, found = library_.find<int(decltype(arguments)...)>(function)] { check(found(arguments...)); };
}

std::function<void()> Nccl::bind(const Collective& collective, const Call& call) const {
    const int type = number_in(nccl_types, call.dtype);
    const int op = number_in(nccl_operations, call.op);
    if (type == std::ssize(nccl_types) || op == std::ssize(nccl_operations) || call.weight) return {};
    const size_t count = call.layout.count;
    if (collective.name == "sendrecv") {
        const int rank = comm_get_rank(call.comm);
        const int ranks = comm_get_size(call.comm);
        const std::array steps{
            bind("ncclGroupStart"), bind("ncclSend", call.send, count, type, (rank + 1) % ranks, comm_, call.stream),
            bind("ncclRecv", call.receive, count, type, (rank + ranks - 1) % ranks, comm_, call.stream),
            bind("ncclGroupEnd")};
        return [steps] {
            for (const std::function<void()>& step : steps) step();
        };
    }
    const auto with = [&](auto... between) {
        return bind(function_for(collective), call.send, call.receive, count, type, between..., comm_, call.stream);
    };
    if (collective.reduces) return collective.rooted ? with(op, call.root) : with(op);
    return collective.rooted ? with(call.root) : with();
}

}  // namespace comm::perf
