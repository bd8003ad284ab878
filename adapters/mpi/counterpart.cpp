#include "counterpart.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "error.hpp"
#include "process.hpp"

namespace comm::mpi {
namespace {

// Lists, so that moving one from the first to the second cannot fail.
struct Counterparts {
    std::mutex mutex;
    std::list<Counterpart> used;
    std::list<Counterpart> unused;
    std::list<std::future<int>> being_destroyed;
};

const Immortal<Counterparts> counterparts;

template <class List>
List take_all(List& list) {
    const std::scoped_lock lock(counterparts->mutex);
    return std::exchange(list, List());
}

// Returns the class of the first error.
int destroy(const std::list<Counterpart>& unused) {
    int first_error = success;
    for (const Counterpart& counterpart : unused) {
        const int code = code_of([&] { check(comm_destroy(counterpart.comm())); });
        if (first_error == success) first_error = code;
    }
    return first_error;
}

template <class T>
bool is_ready(const std::future<T>& result, std::chrono::microseconds within) {
    return result.wait_for(within) == std::future_status::ready;
}

template <class T>
T await(std::future<T>& result) {
    while (!is_ready(result, std::chrono::microseconds(200))) progress_mpi();
    return result.get();
}

}  // namespace

void progress_mpi() {
    constexpr int unused_tag = 1;
    int found = 0;
    pmpi.Iprobe(any_source, unused_tag, process->private_world, &found, status_ignore());
}

std::shared_ptr<Counterpart> Counterpart::adopt(comm_t comm) {
    std::list<Counterpart> made;
    const auto place = made.emplace(made.end(), comm);
    {
        const std::scoped_lock lock(counterparts->mutex);
        counterparts->used.splice(counterparts->used.end(), made);
    }
    return {&*place, [place](Counterpart*) {
                const std::scoped_lock lock(counterparts->mutex);
                counterparts->unused.splice(counterparts->unused.end(), counterparts->used, place);
            }};
}

std::shared_ptr<Counterpart> Counterpart::init(const comm_bootstrap_t& bootstrap, int device, const char* name) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.device = device;
    config.name = name;
    // Ranks of an MPI program may compute for any time between calls.
    if (setting("COMM_TIMEOUT").empty()) config.timeout = "none";
    comm_t comm = nullptr;
    check(comm_init_custom(&comm, &bootstrap, &config));
    return adopt(comm);
}

// A destroy may wait until the other ranks have made the last call. If another thread made that call here, they may
// first need one from this thread, which therefore must not wait.
void Counterpart::destroy_unused() {
    std::list<Counterpart> unused = take_all(counterparts->unused);
    if (unused.empty() || !process->thread_multiple) return static_cast<void>(destroy(unused));
    for (const Counterpart& counterpart : unused) check(comm_set_wait_hook(counterpart.comm_, nullptr, nullptr));
    std::future<int> destroyed = std::async(std::launch::async, destroy, std::move(unused));
    const std::scoped_lock lock(counterparts->mutex);
    counterparts->being_destroyed.remove_if([](const std::future<int>& earlier) { return is_ready(earlier, {}); });
    counterparts->being_destroyed.push_back(std::move(destroyed));
}

int Counterpart::destroy_remaining() {
    int first_error = destroy(take_all(counterparts->unused));
    for (std::future<int>& destroyed : take_all(counterparts->being_destroyed)) {
        const int code = await(destroyed);
        if (first_error == success) first_error = code;
    }
    return first_error;
}

Counterpart::Counterpart(comm_t comm) : comm_(comm), device_(comm_get_device(comm)) {
    if (device_ != COMM_HOST) stream_.emplace(device_);
    check(comm_set_wait_hook(comm, [](void* self) { static_cast<Counterpart*>(self)->take_turn(); }, this));
}

std::shared_ptr<Counterpart> Counterpart::split(int key, const char* name) {
    comm_config_t config = COMM_CONFIG_INIT;
    config.name = name;
    comm_t part = nullptr;
    begin_call();
    check(comm_split(comm_, 0, key, &part, &config));
    return adopt(part);
}

std::shared_ptr<Counterpart> Counterpart::subset(std::span<const int> ranks) const {
    std::vector<int> others;
    for (int rank = 0, size = comm_get_size(comm_); rank < size; ++rank) {
        if (!std::ranges::binary_search(ranks, rank)) others.push_back(rank);
    }
    // A shrink does not run the wait hook, and a peer may still lack the last message that this rank gave to MPI.
    std::future<comm_t> made = std::async(std::launch::async, [&] {
        comm_t comm = nullptr;
        check(comm_shrink_excluding(comm_, others.data(), static_cast<int>(others.size()), &comm, nullptr));
        return comm;
    });
    return adopt(await(made));
}

std::shared_ptr<Counterpart> Counterpart::on_device(int device, const char* name) {
    const auto allgather = [](void* comm, const void* mine, void* all, size_t bytes, double /*timeout*/) {
        return comm_allgather(mine, all, bytes, COMM_UINT8, static_cast<comm_t>(comm), nullptr);
    };
    return init({comm_get_rank(comm_), comm_get_size(comm_), allgather, comm_}, device, name);
}

bool Counterpart::on_any_rank(bool here) const {
    check(comm_allreduce(&here, &here, 1, COMM_BOOL, COMM_MAX, comm_, nullptr));
    return here;
}

// Since this was last asked.
bool Counterpart::has_slept() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return std::exchange(sleeps_, usage.ru_nvcsw) != usage.ru_nvcsw;
}

void Counterpart::take_turn() {
    using namespace std::chrono_literals;
    using Clock = std::chrono::steady_clock;
    // Where ranks share cores every call waits a few turns, and MPI would double their cost with a yield of its own.
    constexpr unsigned turns_without_mpi = 8;
    const Clock::time_point now = Clock::now();
    const bool long_gap = now - last_turn_ > 500us;
    last_turn_ = now;
    if (turns_ < turns_without_mpi) return static_cast<void>(++turns_);
    // One poll for each sleep would leave a long message crawling. A gap spent copying or yielding is no sleep.
    const Clock::time_point end = long_gap && has_slept() ? now + 100us : now;
    do {
        progress_mpi();
        last_turn_ = Clock::now();
    } while (last_turn_ < end);
}

}  // namespace comm::mpi
