// Gives each function of collectives.hpp the signatures of MPI's blocking, non-blocking and persistent forms.
#pragma once

#include <algorithm>
#include <climits>
#include <list>
#include <optional>
#include <tuple>

#include "function.hpp"
#include "requests.hpp"
#include "shortcuts.hpp"

namespace comm::mpi {

// An argument's type in MPI's signature, with large counts or without.
template <class Argument, bool large>
using Given = std::conditional_t<std::is_same_v<Argument, Count>, std::conditional_t<large, Count, int>,
                                 std::conditional_t<std::is_same_v<Argument, Integers>,
                                                    std::conditional_t<large, const Count*, const int*>, Argument>>;

// A program that looks for the large-count functions at run time, as mpi4py does, finds the preload's even over an MPI
// that has none. This turns their arguments into those of the plain functions.
class Narrowing {
public:
    // Each array has an entry for each rank, of the remote group if `remote` and there is one.
    Narrowing(Comm comm, bool remote) : comm_(comm), remote_(remote) {}

    template <class Argument>
    Argument operator()(Argument argument) {
        return argument;
    }

    int operator()(Count count) {
        if (count < INT_MIN || count > INT_MAX) fail(err_count, "this MPI has no counts beyond an int");
        return static_cast<int>(count);
    }

    const int* operator()(const Count* counts) {
        if (counts == nullptr) return nullptr;
        int inter = 0;
        int size = 0;
        check(pmpi.Comm_test_inter(comm_, &inter));
        check(inter != 0 && remote_ ? pmpi.Comm_remote_size(comm_, &size) : pmpi.Comm_size(comm_, &size));
        std::vector<int>& narrow = arrays_.emplace_back(static_cast<size_t>(size));
        std::transform(counts, counts + size, narrow.begin(), [this](Count count) { return (*this)(count); });
        return narrow.data();
    }

private:
    Comm comm_;
    bool remote_;
    std::list<std::vector<int>> arrays_;
};

template <bool large, class... Arguments>
[[gnu::noinline]] int pass_on(Function& function, Comm comm, bool remote_arrays, Arguments... arguments) {
    function.count_passed_on();
    if (void* const beneath = function.beneath<large>()) {
        return reinterpret_cast<int (*)(Arguments...)>(beneath)(arguments...);
    }
    if constexpr (large) {
        if (void* const plain = function.beneath<false>()) {
            Narrowing narrowed(comm, remote_arrays);
            std::tuple<decltype(narrowed(arguments))...> narrow;
            if (const int code = code_of([&] { narrow = {narrowed(arguments)...}; })) return function.raise(comm, code);
            return std::apply(reinterpret_cast<int (*)(decltype(narrowed(arguments))...)>(plain), narrow);
        }
    }
    return function.raise(comm, err_unsupported_operation);
}

template <auto collective>
struct Forms;

template <class... Arguments, bool (*collective)(Call&, Arguments...)>
struct Forms<collective> {
    // NOLINTBEGIN(*-non-const-global-variables): they count
    static inline Function blocking_function;
    static inline Function non_blocking_function;
    static inline Function persistent_function;
    // NOLINTEND(*-non-const-global-variables)

    template <bool large>
    [[gnu::flatten]] static int blocking(Given<Arguments, large>... arguments, Comm comm) {
        if constexpr (requires(Communicator& any) { shortcut(For<collective>(), any, arguments...); }) {
            Communicator* const known = communicators->find_fast(comm);
            if (known != nullptr && known->allows_shortcut()) [[likely]] {
                if (const ShortcutStatus status = shortcut(For<collective>(), *known, arguments...)) [[likely]] {
                    blocking_function.count_taken();
                    return *status == COMM_OK ? success : blocking_function.raise(comm, *status);
                }
            }
        }
        return take_or_pass_on<large>(arguments..., comm);
    }

    template <bool large>
    static int non_blocking(Given<Arguments, large>... arguments, Comm comm, Request* request) {
        const std::optional<int> code = try_request(false, comm, request, Arguments(arguments)...);
        return code ? *code : pass_on<large>(non_blocking_function, comm, false, arguments..., comm, request);
    }

    template <bool large>
    static int persistent(Given<Arguments, large>... arguments, Comm comm, Info info, Request* request) {
        const std::optional<int> code = try_request(true, comm, request, Arguments(arguments)...);
        return code ? *code : pass_on<large>(persistent_function, comm, false, arguments..., comm, info, request);
    }

private:
    template <bool large>
    [[gnu::noinline]] static int take_or_pass_on(Given<Arguments, large>... arguments, Comm comm) {
        constexpr bool remote_arrays = !std::is_same_v<For<collective>, For<reduce_scatter>>;
        const std::optional<int> code = try_blocking(comm, Arguments(arguments)...);
        return code ? *code : pass_on<large>(blocking_function, comm, remote_arrays, arguments..., comm);
    }

    // These two return nothing if the call is to be passed on.
    [[gnu::noinline]] static std::optional<int> try_blocking(Comm comm, Arguments... arguments) {
        bool taken = false;
        const int code = code_of([&] {
            Communicator* const communicator = Communicator::of(comm);
            if (communicator == nullptr) return;
            communicator->begin_blocking_call();
            Call call(*communicator, Call::Mode::blocking);
            taken = collective(call, arguments...);
        });
        return blocking_function.outcome(comm, taken, code);
    }

    [[gnu::noinline]] static std::optional<int> try_request(bool is_persistent, Comm comm, Request* request,
                                                            Arguments... arguments) {
        bool taken = false;
        const int code = code_of([&] {
            // Making a persistent request may wait for the other ranks, as a blocking call may.
            Communicator* const communicator = is_persistent ? Communicator::of(comm) : Communicator::existing(comm);
            if (communicator == nullptr || request == nullptr) return;
            Call trial(*communicator, Call::Mode::trial);
            collective(trial, arguments...);
            taken = trial.would_take();
            if (!taken) return;
            auto operation = std::make_shared<const Operation>(collective, arguments...);
            *request = is_persistent ? make_persistent(*communicator, std::move(operation))
                                     : begin_non_blocking(*communicator, std::move(operation));
        });
        return (is_persistent ? persistent_function : non_blocking_function).outcome(comm, taken, code);
    }
};

}  // namespace comm::mpi
