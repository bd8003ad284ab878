#include "communicator.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "job.hpp"
#include "meeting.hpp"

namespace comm::mpi {
namespace {

// Empty for an inter-communicator, and for one with processes of another launch, which may not run under comm-run.
std::vector<int> ranks_in_world(Comm handle) {
    int inter = 0;
    int size = 0;
    check(pmpi.Comm_test_inter(handle, &inter));
    if (inter != 0) return {};
    check(pmpi.Comm_size(handle, &size));
    std::vector<int> ranks(static_cast<size_t>(size));
    std::iota(ranks.begin(), ranks.end(), 0);
    if (handle == pmpi.comm_world) return ranks;

    std::vector<int> members(ranks.size());
    Group group = {};
    Group world = {};
    check(pmpi.Comm_group(handle, &group));
    check(pmpi.Comm_group(pmpi.comm_world, &world));
    check(pmpi.Group_translate_ranks(group, size, ranks.data(), world, members.data()));
    check(pmpi.Group_free(&group));
    check(pmpi.Group_free(&world));
    return std::ranges::count(members, undefined) == 0 ? members : std::vector<int>();
}

}  // namespace

Communicator* Communicator::make(Comm handle) {
    if (!process->running || handle == pmpi.comm_null || handle == Comm{}) return nullptr;
    Communicator* known = communicators->find(handle);
    if (known == nullptr) {
        std::vector<int> members = ranks_in_world(handle);
        auto made = std::make_unique<Communicator>();
        if (members.size() > 1) {
            Counterpart::destroy_unused();  // their failures are logged, but are not this communicator's
            *made = Communicator(handle, make_counterpart(handle, std::move(members)));
        }
        known = communicators->insert(handle, std::move(made)).first;
        communicators->erase_when_freed(handle, pmpi.Comm_create_keyval, pmpi.Comm_set_attr);
    }
    return known->counterpart_ ? known : nullptr;
}

Communicator* Communicator::existing(Comm handle) {
    Communicator* known = communicators->find_fast(handle);
    if (known == nullptr) known = communicators->find(handle);
    return known != nullptr && known->counterpart_ ? known : nullptr;
}

Communicator::Communicator(Comm handle, std::shared_ptr<Counterpart> counterpart)
    : counterpart_(std::move(counterpart)),
      handle_(handle),
      rank_(comm_get_rank(counterpart_->comm())),
      size_(comm_get_size(counterpart_->comm())),
      calls_until_upkeep_(2),
      without_cuda_(!cuda::installed()),
      may_move_to_gpus_(true) {}

std::unique_ptr<Communicator> Communicator::duplicate() const {
    Counterpart::destroy_unused();
    return std::make_unique<Communicator>(handle_, counterpart_->split(rank_, nullptr));
}

// Before the second, third, fifth ... blocking call, and then before every 256th.
void Communicator::upkeep() {
    calls_until_upkeep_ = upkeep_interval_;
    upkeep_interval_ = std::min(2 * upkeep_interval_, 256U);
    progress_mpi();  // a loop of collectives that never have to wait may be polling for a message's arrival
    if (process->any_cuda && may_move_to_gpus_) move_to_gpus_if_used();
}

// A communicator with GPUs costs their memory, and a program may choose its GPU late. So each starts without, copies
// GPU buffers through the host, and is made again once any rank has done so.
void Communicator::move_to_gpus_if_used() {
    if (!counterpart_->on_any_rank(device_of_buffers_ != COMM_HOST)) return;
    may_move_to_gpus_ = false;
    std::shared_ptr<Counterpart> on_gpus;
    try {
        on_gpus = counterpart_->on_device(device_of_buffers_, Meeting(handle_).name());
    } catch (const Error& error) {
        if (rank_ == 0) log("warning", std::string("GPU buffers are copied through the host: ") + error.what());
    }
    if (!counterpart_->on_any_rank(!on_gpus)) before_gpus_ = std::exchange(counterpart_, std::move(on_gpus));
}

}  // namespace comm::mpi
