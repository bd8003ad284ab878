#include "job.hpp"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <tuple>

#include "error.hpp"
#include "meeting.hpp"
#include "process.hpp"

namespace comm::mpi {
namespace {

struct Parent {
    std::vector<int> members;  // sorted
    uint64_t id = 0;           // the same on all of them
    std::shared_ptr<Counterpart> counterpart;
    std::mutex in_use;
};

// Each has links, so only the latest used are kept. Their parts outlive them.
class SubsetParents {
public:
    std::shared_ptr<Parent> find(const std::vector<int>& members) {
        const std::scoped_lock lock(mutex_);
        const auto found = std::ranges::find(latest_first_, members, &Parent::members);
        if (found == latest_first_.end()) return nullptr;
        latest_first_.splice(latest_first_.begin(), latest_first_, found);
        return *found;
    }

    void keep(const std::shared_ptr<Parent>& parent) {
        constexpr size_t most = 32;
        const std::scoped_lock lock(mutex_);
        latest_first_.remove_if([&](const auto& other) { return other->members == parent->members; });
        latest_first_.push_front(parent);
        if (latest_first_.size() > most) latest_first_.pop_back();
    }

    void clear() {
        const std::scoped_lock lock(mutex_);
        latest_first_.clear();
    }

private:
    std::mutex mutex_;
    std::list<std::shared_ptr<Parent>> latest_first_;
};

struct Job {
    Parent world;
    SubsetParents subsets;
    std::atomic<uint64_t> numbers_taken = 0;

    // No other process or call gets the same, and none gets 0.
    uint64_t unique_number() { return ++numbers_taken * COMM_MAX_RANKS + static_cast<uint64_t>(process->rank); }
};

const Immortal<Job> job;

// Threads may use a parent for different communicators, and every rank must let them in one order. All ranks of the
// meeting must have come to it already, so that a lock is never held for long.
std::unique_lock<std::mutex> lock_on_all_ranks(const Meeting& meeting, Parent& parent) {
    std::optional<std::mt19937_64> random;
    for (unsigned longest = 50;; longest = std::min(2 * longest, 10'000U)) {
        if (std::unique_lock lock(parent.in_use, std::try_to_lock);
            std::ranges::count(meeting.allgather<int>(lock.owns_lock()), 0) == 0) {
            return lock;
        }
        if (!random) random.emplace(job->unique_number());
        std::this_thread::sleep_for(std::chrono::microseconds((*random)() % longest));
    }
}

std::shared_ptr<Parent> parent_of_subset(const Meeting& meeting, std::vector<int> members) {
    struct Offer {
        uint64_t kept;  // the id of the parent that this rank has, or 0
        uint64_t fresh;
    };
    std::ranges::sort(members);
    std::shared_ptr<Parent> parent = job->subsets.find(members);
    const std::vector<Offer> offers = meeting.allgather(Offer{parent ? parent->id : 0, job->unique_number()});
    if (parent && std::ranges::all_of(offers, [&](const Offer& offer) { return offer.kept == parent->id; })) {
        return parent;
    }
    const std::unique_lock lock = lock_on_all_ranks(meeting, job->world);
    parent = std::make_shared<Parent>();
    parent->id = offers.front().fresh;
    parent->counterpart = job->world.counterpart->subset(members);
    parent->members = std::move(members);
    job->subsets.keep(parent);
    return parent;
}

void await_all_ranks(const Meeting& meeting) { std::ignore = meeting.allgather(char{}); }

std::shared_ptr<Counterpart> split(const Meeting& meeting, Parent& parent) {
    const std::unique_lock lock = lock_on_all_ranks(meeting, parent);
    return parent.counterpart->split(meeting.rank(), meeting.name());
}

}  // namespace

void start_job() {
    Meeting world(pmpi.comm_world);
    // MPI may call a message sent while it still waits for a connection, and it is not kept moving during an init.
    await_all_ranks(world);
    const auto allgather = [](void* meeting, const void* mine, void* all, size_t bytes, double timeout) {
        process->timeout = timeout;  // as libcomm has parsed it
        const int code = code_of([&] { static_cast<Meeting*>(meeting)->allgather(mine, all, bytes); });
        return code == success ? COMM_OK : COMM_ERR_SYSTEM;
    };
    job->world.counterpart = Counterpart::init({world.rank(), world.size(), allgather, &world}, COMM_HOST, nullptr);
    process->any_cuda = job->world.counterpart->on_any_rank(cuda::installed());
}

void end_job() {
    job->subsets.clear();
    job->world.counterpart.reset();
}

std::shared_ptr<Counterpart> make_counterpart(Comm comm, std::vector<int> members) {
    const Meeting meeting(comm);
    if (meeting.size() < comm_get_size(job->world.counterpart->comm())) {
        return split(meeting, *parent_of_subset(meeting, std::move(members)));
    }
    await_all_ranks(meeting);
    return split(meeting, job->world);
}

}  // namespace comm::mpi
