// The backend's ways to a group of other ranks: split, shrink and reconfigure.
#include <c10/util/hash.h>
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "adapters/torch/backend.hpp"
#include "adapters/torch/errors.hpp"
#include "adapters/torch/interpreter.hpp"
#include "adapters/torch/membership.hpp"

namespace comm_torch {
namespace {

constexpr int shrink_abort = 1;  // torch.distributed's SHRINK_ABORT

template <class Result, class... Arguments>
Result in_python(const char* module, const char* function, const Arguments&... arguments) {
    const pybind11::gil_scoped_acquire held;
    return pybind11::module_::import(module).attr(function)(arguments...).template cast<Result>();
}

// Not every release of PyTorch has one there.
template <class GroupOptions>
std::string description_in(const GroupOptions& options) {
    if constexpr (requires { options.group_desc; }) return options.group_desc;
    return {};
}

}  // namespace

// The part meets as any new group does, so ranks outside it need not take part.
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
    const auto place = std::ranges::find(ranks, rank_);
    if (place == ranks.end()) return nullptr;
    std::vector<int> global_ranks;
    global_ranks.reserve(ranks.size());
    for (const int rank : ranks) {
        require(rank >= 0 && rank < size_, "there is no rank ", rank, " in a group of ", size_);
        global_ranks.push_back(group()->identity().global_ranks()[static_cast<size_t>(rank)]);
    }
    const auto part = in_python<c10::intrusive_ptr<Backend>>("libcomm._groups", "make_subgroup", store,
                                                             options->group_name, description_in(*options),
                                                             global_ranks, place - ranks.begin(), options->timeout);
    if (const std::optional<at::Device> device = getBoundDeviceId()) part->eagerConnectSingleDevice(*device);
    return part;
}

// Either way this rank's collectives are over before the survivors meet, so whoever then ends the old group fails none.
c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<int64_t>& excluded, int flags,
                                                  const c10::intrusive_ptr<Options>& options) {
    std::vector<int> ranks;
    ranks.reserve(excluded.size());
    for (const int64_t rank : excluded) {
        require(rank >= 0 && rank < size_ && rank != rank_, "rank ", rank_, " of ", size_, " cannot exclude rank ",
                rank);
        ranks.push_back(static_cast<int>(rank));
    }
    const std::shared_ptr<Group> old = group();
    const bool aborts = (flags & shrink_abort) != 0;
    in_python<void>("libcomm._recovery", "prepare_shrink", old, aborts);
    aborts ? old->revoke() : old->finish_collectives();
    const std::shared_ptr<Group> survivors = shrink_excluding(*old, ranks, options ? options->timeout : old->timeout());
    return in_python<c10::intrusive_ptr<Backend>>("libcomm._groups", "backend_of", survivors);
}

#ifdef C10D_BACKEND_HAS_RECONFIGURE
c10d::ReconfigureHandle Backend::get_reconfigure_handle() const {
    require(supportsReconfigure(), "only a group that was made with enable_reconfigure=True can be reconfigured");
    return reconfiguration_.handle;
}

Backend::WorkPtr Backend::reconfigure(const c10d::ReconfigureOptions& options) {
    auto handles =
        std::visit([](const auto& given) { return std::vector(given.begin(), given.end()); }, options.handles);
    std::vector<c10d::ReconfigureHandle> sorted = handles;
    std::ranges::sort(sorted);
    if (!std::holds_alternative<decltype(handles)>(options.handles)) handles = sorted;
    const auto twice = std::ranges::adjacent_find(sorted);
    if (twice != sorted.end()) throw error("the handle ", *twice, " is given twice");
    const auto mine = std::ranges::find(handles, get_reconfigure_handle());
    require(mine != handles.end(), "this rank's handle, ", reconfiguration_.handle, ", is not among those given");

    rank_ = static_cast<int>(mine - handles.begin());
    size_ = static_cast<int>(handles.size());
    collectives_ = 0;
    const Identity identity = group()->identity().successor(std::vector<int>(handles.size()));
    const auto next = std::make_shared<Group>(identity, rank_, group()->timeout());
    const std::shared_ptr<Group> old = group_.exchange(next);
    old->revoke();
    old->close();
    // Ranks that were given one uuid but different handles must not take each other for their peers.
    const std::string prefix = c10::str("reconfigure/", options.uuid, "/", c10::sha1(c10::Join(" ", handles)).str());
    const c10::intrusive_ptr<c10d::Store> store =
        c10::make_intrusive<c10d::PrefixStore>(prefix, reconfiguration_.store);
    in_python<void>("libcomm._groups", "meet_again", store, next, options.timeout);
    if (const std::optional<at::Device> device = getBoundDeviceId()) eagerConnectSingleDevice(*device);
    return next->launch({c10d::OpType::UNKNOWN, "libcomm:reconfigure", {}}, {}, {});  // which is done at once
}
#endif

}  // namespace comm_torch
