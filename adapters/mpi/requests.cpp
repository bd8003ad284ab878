#include "requests.hpp"

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "request_errors.hpp"

namespace comm::mpi {
namespace {

using Statuses = Outcome::Statuses;

// One run of an operation, until its generalized request is complete.
struct Flight {
    std::shared_ptr<const Operation> operation;
    std::unique_ptr<Staging> staging;
    Outcome* outcome = nullptr;
};

// The program's handle is a receive that is never started, which MPI treats as it would an inactive collective.
struct Persistent {
    std::shared_ptr<const Operation> operation;
    std::unique_ptr<Communicator> communicator;
    Request started = pmpi.request_null;
};

// Only one thread at a time may use a request, so the lock guards the table and not its entries.
template <class Entry>
class Table {
public:
    [[nodiscard]] bool empty() const { return size_.load(std::memory_order_relaxed) == 0; }

    Entry* find(Request request) {
        if (empty()) return nullptr;
        const std::scoped_lock lock(mutex_);
        const auto found = entries_.find(request);
        return found == entries_.end() ? nullptr : &found->second;
    }

    Entry& insert(Request request, Entry entry) {
        const std::scoped_lock lock(mutex_);
        Entry& inserted = entries_.emplace(request, std::move(entry)).first->second;
        size_ = entries_.size();
        return inserted;
    }

    // Entries call MPI as they end, so that happens outside the lock.
    void erase(Request request) {
        typename Map::node_type ended;
        const std::scoped_lock lock(mutex_);
        ended = entries_.extract(request);
        size_ = entries_.size();
    }

    void clear() {
        Map ended;
        const std::scoped_lock lock(mutex_);
        ended.swap(entries_);
        size_ = 0;
    }

private:
    using Map = std::unordered_map<Request, Entry>;

    std::mutex mutex_;
    Map entries_;
    std::atomic<size_t> size_ = 0;
};

const Immortal<Table<Flight>> flights;
const Immortal<Table<Persistent>> persistents;

// Completes the request if it is a flight that has ended. Returns it if it is one that has not.
const Flight* complete_if_ended(Request request) {
    const Flight* const flight = flights->find(request);
    if (flight == nullptr || !flight->staging->ends_within(0)) return flight;
    const int code = code_of([&] { flight->staging->finish(); });
    Outcome& outcome = *flight->outcome;
    flights->erase(request);
    outcome.complete(code);
    return nullptr;
}

// Returns one of the flights that are left, if any.
const Flight* complete_ended(std::span<const Request> requests) {
    const Flight* left = nullptr;
    for (const Request request : requests) {
        if (const Flight* const flight = complete_if_ended(request)) left = flight;
    }
    return left;
}

// Runs `action` on the requests as MPI must see them: with each started persistent collective's flight in its place.
template <class Action>
[[gnu::noinline]] int with_flights(std::span<Request> given, const Statuses* several, Action action) {
    std::vector<Request> seen;
    std::vector<Request> before;
    std::vector<Persistent*> owners;
    if (code_of([&] {
            seen.assign(given.begin(), given.end());
            before = seen;
            owners.resize(given.size());
        }) != success) {
        return raise(pmpi.comm_world, err_no_mem);
    }
    for (size_t i = 0; i < given.size(); ++i) {
        Persistent* const persistent = persistents->find(given[i]);
        if (persistent == nullptr || persistent->started == pmpi.request_null) continue;
        owners[i] = persistent;
        seen[i] = before[i] = persistent->started;
    }
    const int code = action(std::span(seen));
    for (size_t i = 0; i < given.size(); ++i) {
        Request& kept = owners[i] != nullptr ? owners[i]->started : given[i];
        if (kept != seen[i]) kept = seen[i];  // the array of MPI_Request_get_status_all is constant
    }
    return Outcome::raise_failures(code, before, several);
}

bool may_hold_ours(int count, const Request* requests) {
    return (!flights->empty() || !persistents->empty() || Outcome::any_failed()) && count > 0 && requests != nullptr;
}

template <class Test>
int testing(int count, Request* requests, Test mpi_test, const Statuses* several = nullptr) {
    if (!may_hold_ours(count, requests)) return mpi_test(requests);
    return with_flights({requests, static_cast<size_t>(count)}, several, [&](std::span<Request> seen) {
        complete_ended(seen);
        return mpi_test(seen.data());
    });
}

// `mpi_test` sets its second argument to other than 0 once the wait is over.
template <class Test, class Wait>
int waiting(int count, Request* requests, Test mpi_test, Wait mpi_wait, const Statuses* several = nullptr) {
    if (!may_hold_ours(count, requests)) return mpi_wait(requests);
    return with_flights({requests, static_cast<size_t>(count)}, several, [&](std::span<Request> seen) {
        while (const Flight* const flight = complete_ended(seen)) {
            int over = 0;
            if (const int code = mpi_test(seen.data(), &over); code != success || over != 0) return code;
            // It sleeps, since the progress thread may have no other core than this one.
            std::ignore = flight->staging->ends_within(count == 1 ? 1e-3 : 100e-6);
        }
        return mpi_wait(seen.data());
    });
}

// MPI 4.1 added them.
template <class... Arguments>
int testing_if_present(int (*function)(int, Request*, Arguments...), int count, Request* requests, Arguments... rest) {
    if (function == nullptr) return raise(pmpi.comm_world, err_unsupported_operation);
    return testing(count, requests, [=](Request* seen) { return function(count, seen, rest...); });
}

}  // namespace

// An argument that the call ignores may hold anything, but then it is no known type, or one that can be copied.
Datatype Operation::keep(Datatype type) {
    const Type* const known = known_types->find(type);
    return known != nullptr && known->derived ? types_.emplace_back(type).handle() : type;
}

Request begin_non_blocking(Communicator& communicator, std::shared_ptr<const Operation> operation) {
    Outcome& outcome = Outcome::start(communicator.handle());
    const Request request = outcome.request();
    try {
        Flight& flight = flights->insert(request, {std::move(operation), nullptr, &outcome});
        communicator.note_non_blocking_call();
        Call call(communicator, Call::Mode::non_blocking);
        flight.operation->make(call);
        flight.staging = call.release();
        return request;
    } catch (...) {
        Request failed = request;
        flights->erase(failed);
        outcome.complete(success);
        pmpi.Request_free(&failed);
        throw;
    }
}

Request make_persistent(const Communicator& communicator, std::shared_ptr<const Operation> operation) {
    Persistent persistent{std::move(operation), communicator.duplicate()};
    Request request = {};
    check(pmpi.Recv_init(nullptr, 0, pmpi.byte, process->rank, 0, process->private_world, &request));
    persistents->insert(request, std::move(persistent));
    return request;
}

void forget_requests() { persistents->clear(); }

int start(Request* request) {
    Persistent* const persistent = request == nullptr ? nullptr : persistents->find(*request);
    if (persistent == nullptr) return pmpi.Start(request);
    return raising(Communicator::for_errors(persistent->communicator->handle()), [&] {
        if (persistent->started != pmpi.request_null) fail(err_request);
        persistent->started = begin_non_blocking(*persistent->communicator, persistent->operation);
    });
}

int start_all(int count, Request* requests) {
    if (!may_hold_ours(count, requests)) return pmpi.Startall(count, requests);
    int code = success;
    for (int i = 0; i < count && code == success; ++i) code = start(requests + i);
    return code;
}

int request_free(Request* request) {
    if (!may_hold_ours(1, request)) return pmpi.Request_free(request);
    const Persistent* const persistent = persistents->find(*request);
    // The standard does not let a program free a collective that is under way.
    if (persistent != nullptr ? persistent->started != pmpi.request_null : flights->find(*request) != nullptr) {
        return raise(pmpi.comm_world, err_request);
    }
    persistents->erase(*request);
    return pmpi.Request_free(request);
}

int wait(Request* request, Status* status) {
    return waiting(
        1, request, [=](Request* seen, int* over) { return pmpi.Test(seen, over, status); },
        [=](Request* seen) { return pmpi.Wait(seen, status); });
}

int wait_all(int count, Request* requests, Status* statuses) {
    const Statuses all{statuses};
    return waiting(
        count, requests, [=](Request* seen, int* over) { return pmpi.Testall(count, seen, over, statuses); },
        [=](Request* seen) { return pmpi.Waitall(count, seen, statuses); }, &all);
}

int wait_any(int count, Request* requests, int* index, Status* status) {
    return waiting(
        count, requests, [=](Request* seen, int* over) { return pmpi.Testany(count, seen, index, over, status); },
        [=](Request* seen) { return pmpi.Waitany(count, seen, index, status); });
}

int wait_some(int count, Request* requests, int* done, int* indices, Status* statuses) {
    const auto mpi_test = [=](Request* seen, int* over) {
        const int code = pmpi.Testsome(count, seen, done, indices, statuses);
        if (code == success) *over = *done;
        return code;
    };
    const Statuses some{statuses, done, indices};
    return waiting(
        count, requests, mpi_test, [=](Request* seen) { return pmpi.Waitsome(count, seen, done, indices, statuses); },
        &some);
}

int test(Request* request, int* done, Status* status) {
    return testing(1, request, [=](Request* seen) { return pmpi.Test(seen, done, status); });
}

int test_all(int count, Request* requests, int* done, Status* statuses) {
    const Statuses all{statuses};
    return testing(count, requests, [=](Request* seen) { return pmpi.Testall(count, seen, done, statuses); }, &all);
}

int test_any(int count, Request* requests, int* index, int* done, Status* status) {
    return testing(count, requests, [=](Request* seen) { return pmpi.Testany(count, seen, index, done, status); });
}

int test_some(int count, Request* requests, int* done, int* indices, Status* statuses) {
    const Statuses some{statuses, done, indices};
    return testing(
        count, requests, [=](Request* seen) { return pmpi.Testsome(count, seen, done, indices, statuses); }, &some);
}

int get_status(Request request, int* done, Status* status) {
    return testing(1, &request, [=](Request* seen) { return pmpi.Request_get_status(*seen, done, status); });
}

int get_status_all(int count, Request* requests, int* done, Status* statuses) {
    return testing_if_present(pmpi.Request_get_status_all, count, requests, done, statuses);
}

int get_status_any(int count, Request* requests, int* index, int* done, Status* status) {
    return testing_if_present(pmpi.Request_get_status_any, count, requests, index, done, status);
}

int get_status_some(int count, Request* requests, int* done, int* indices, Status* statuses) {
    return testing_if_present(pmpi.Request_get_status_some, count, requests, done, indices, statuses);
}

}  // namespace comm::mpi
