#include "adapters/torch/membership.hpp"

#include <unordered_set>

#include "adapters/torch/interpreter.hpp"

namespace comm_torch {
namespace {

std::shared_ptr<Group> successor_of(const Identity& parent, comm_t comm, std::chrono::milliseconds timeout) {
    std::vector<int> parent_ranks(static_cast<size_t>(comm_get_size(comm)));
    std::ranges::generate(parent_ranks, [comm, rank = 0]() mutable { return comm_get_parent_rank(comm, rank++); });
    auto group = std::make_shared<Group>(parent.successor(parent_ranks), comm_get_rank(comm), timeout, parent_ranks);
    group->adopt(comm);
    return group;
}

// `make(parent, &comm)` gives the communicator.
template <class Make>
std::shared_ptr<Group> derive(Group& group, std::chrono::milliseconds timeout, Make make) {
    const WithoutGil others_run;
    const Handle parent = group.host();
    const auto make_group = [&] {
        comm_t comm = nullptr;
        group.identity().check(make(parent.get(), &comm));
        return successor_of(group.identity(), comm, timeout);
    };
    return call_interruptibly(make_group, [&] { comm_abort(parent.get()); });
}

}  // namespace

std::shared_ptr<Group> shrink(Group& group) {
    const Config config(group.identity().title(), group.timeout());  // its global ranks are yet to be agreed
    return derive(group, group.timeout(),
                  [&](comm_t parent, comm_t* survivors) { return comm_shrink(parent, survivors, &config); });
}

std::shared_ptr<Group> shrink_excluding(Group& group, const std::vector<int>& excluded,
                                        std::chrono::milliseconds timeout) {
    const std::unordered_set<int> leaving(excluded.begin(), excluded.end());
    std::vector<int> staying;
    for (int rank = 0; rank < group.identity().size(); ++rank) {
        if (!leaving.contains(rank)) staying.push_back(rank);
    }
    const Config config(group.identity().successor(staying).name(), timeout);
    return derive(group, timeout, [&](comm_t parent, comm_t* survivors) {
        return comm_shrink_excluding(parent, excluded.data(), static_cast<int>(excluded.size()), survivors, &config);
    });
}

std::shared_ptr<Group> grow(Group& group, int newcomers) {
    const Config config(group.identity().name(), group.timeout());
    group.finish_collectives();
    std::shared_ptr<Group> grown = derive(group, group.timeout(), [&](comm_t parent, comm_t* made) {
        return comm_grow(parent, newcomers, made, &config);
    });
    if (grown->identity().size() > group.identity().size()) return grown;
    grown->revoke();
    return nullptr;
}

std::shared_ptr<Group> join(const Identity& identity, const std::string& job_file, std::chrono::milliseconds timeout) {
    const WithoutGil others_run;
    Config config(identity.name(), timeout);
    config.job_file = job_file.c_str();
    comm_cancellation_t cancellation = nullptr;
    check(comm_cancellation_create(&cancellation));
    const std::unique_ptr<comm_cancellation, decltype(&comm_cancellation_free)> owner(cancellation,
                                                                                      comm_cancellation_free);
    const auto make_group = [&] {
        comm_t comm = nullptr;
        identity.check(comm_join_cancellable(&comm, &config, cancellation));
        return successor_of(identity, comm, timeout);
    };
    return call_interruptibly(make_group, [&] { comm_cancel(cancellation); });
}

}  // namespace comm_torch
