// Growing. The members learn the unique id over their communicator, and then all the ranks meet there, as in an init.
#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "adapters/nccl/group.hpp"
#include "adapters/nccl/settings.hpp"

namespace comm::nccl {
namespace {

constexpr int keeps_its_rank = -1;

// Comes to the meeting and leaves at once, which fails it for those who would wait there until their timeout.
void leave_meeting(const comm_unique_id_t& id, int size, int rank) noexcept try {
    const Settings settings(COMM_HOST);
    const Cancellation cancellation = make_cancellation();
    comm_cancel(cancellation.get());
    comm_t comm = nullptr;
    comm_init_rank_cancellable(&comm, std::clamp(size, rank + 1, COMM_MAX_RANKS), &id, rank, settings.config(),
                               cancellation.get());
    comm_destroy(comm);
} catch (...) {  // NOLINT(bugprone-empty-catch): the caller reports the failure that came first
}

// A member's side of the grow, as the other members hear it.
struct Intent {
    enum class Id : int { none, made, passed };  // by ncclCommGetUniqueId; to ncclCommGrow

    int size = 0;
    Result refusal = Result::success;
    Id source = Id::none;
    comm_unique_id_t id{};
};

// The members' allgather of their intents. An abort of the new communicator leaves it in flight, so that the parent's
// sequence of calls stays whole.
class Exchange {
public:
    Exchange(Communicator& parent, int size, const comm_unique_id_t* id)
        : rank_(parent.rank()),
          size_(size),
          intents_(std::make_shared<std::vector<Intent>>(parent.size())),
          made_(parent.exchange_grow_id({})) {
        Intent& own = own_intent();
        own.size = size;
        own.source = id != nullptr ? Intent::Id::passed : made_ ? Intent::Id::made : Intent::Id::none;
        own.id = id != nullptr ? *id : made_.value_or(comm_unique_id_t{});
    }

    // On the caller's thread, since collectives match in the order in which they are made.
    void begin(Communicator& parent, Result refusal = Result::success) noexcept try {
        const Hold comm = parent.hold_for_call();
        Intent& own = own_intent();
        own.refusal = refusal;
        auto keeper = std::make_unique<Intents>(intents_);
        check(comm_group_start());
        const comm_status_t made = comm_allgather(&own, intents_->data(), sizeof own, COMM_UINT8, comm.get(), nullptr);
        comm_request_t request = nullptr;
        const comm_status_t ended = comm_group_end(&request);
        request_.reset(request);
        // If no callback can free the buffer, it must outlast the call by leaking.
        Intents* const kept = keeper.release();
        check(ended);
        check(comm_request_on_done(
            request, [](void* intents, comm_status_t) { delete static_cast<Intents*>(intents); }, kept));
        check(made);
    } catch (...) {
        failure_ = std::current_exception();
    }

    // Every member gets the same id, or the same error.
    [[nodiscard]] comm_unique_id_t finish(Communicator& grown) const try {
        if (failure_) std::rethrow_exception(failure_);
        for (int done = 0; done == 0;) {
            if (grown.stopped()) throw Failure(Result::remote_error, "ncclCommGrow was aborted");
            check(comm_wait_for(request_.get(), 0.02, &done));
        }
        check_agreement();
        return chosen_id();
    } catch (...) {
        turn_newcomers_away();
        throw;
    }

    // In place of the init.
    void turn_newcomers_away() const noexcept {
        if (made_) leave_meeting(*made_, size_, rank_);
    }

private:
    using Intents = std::shared_ptr<std::vector<Intent>>;

    [[nodiscard]] Intent& own_intent() { return (*intents_)[static_cast<size_t>(rank_)]; }
    [[nodiscard]] std::string rank_of(const Intent& intent) const {
        return "rank " + std::to_string(&intent - intents_->data());
    }

    void check_agreement() const {
        for (const Intent& intent : *intents_) {
            if (intent.refusal != Result::success)
                throw Failure(Result::invalid_usage, "ncclCommGrow has refused the arguments of " + rank_of(intent));
        }
        for (const Intent& first = intents_->front(); const Intent& intent : *intents_) {
            if (intent.size == first.size) continue;
            throw Failure(Result::invalid_usage, "ncclCommGrow's nRanks is " + std::to_string(first.size) +
                                                     " on rank 0, but " + std::to_string(intent.size) + " on " +
                                                     rank_of(intent));
        }
    }

    // NCCL's header has the coordinator pass the id, and its manual's example has nobody pass it.
    [[nodiscard]] comm_unique_id_t chosen_id() const {
        const Intent& chosen = *std::ranges::max_element(*intents_, {}, &Intent::source);
        if (chosen.source == Intent::Id::none)
            throw Failure(Result::invalid_usage, "one rank of comm must call ncclCommGetUniqueId before each grow");
        for (const Intent& intent : *intents_) {
            if (intent.source != chosen.source || std::memcmp(&intent.id, &chosen.id, sizeof chosen.id) == 0) continue;
            throw Failure(Result::invalid_usage, rank_of(chosen) + " and " + rank_of(intent) +
                                                     " have different ids for ncclCommGrow: only one rank makes it");
        }
        return chosen.id;
    }

    int rank_;
    int size_;
    Intents intents_;
    std::optional<comm_unique_id_t> made_;
    std::unique_ptr<comm_request, decltype(&comm_request_free)> request_{nullptr, comm_request_free};
    std::exception_ptr failure_;
};

// As in NCCL, the caller learns that a non-blocking grow is in progress only from the new communicator's state.
void launch_grow(std::unique_ptr<Communicator> grown, Communicator*& handle, std::function<void()> meet) {
    run_or_defer({{grown.get(), std::move(meet)}});
    handle = grown.release();
}

void grow_as_member(Communicator& parent, int size, const comm_unique_id_t* id, int rank, Communicator** handle,
                    const Config* config) {
    const auto exchange = std::make_shared<Exchange>(parent, size, id);
    std::optional<Options> options;
    try {
        required(handle, "newcomm") = nullptr;
        options.emplace(config, parent.blocking());
        if (rank != keeps_its_rank)
            throw Failure(Result::invalid_argument, "rank must be -1 for a rank of comm, which keeps its number");
        if (size <= parent.size() || size > COMM_MAX_RANKS) {
            throw Failure(Result::invalid_argument, "nRanks is " + std::to_string(size) + ", but must be " +
                                                        std::to_string(parent.size() + 1) + " to " +
                                                        std::to_string(COMM_MAX_RANKS));
        }
    } catch (const Failure& failure) {
        before_tasks([exchange, &parent, refusal = failure.result] {
            exchange->begin(parent, refusal);
            exchange->turn_newcomers_away();
        });
        throw;
    }
    auto grown = std::make_unique<Communicator>(parent.rank(), size, parent.device(), options->blocking);
    before_tasks([exchange, &parent] { exchange->begin(parent); });
    const auto meet = [exchange, &comm = *grown, options] { comm.init(exchange->finish(comm), *options); };
    launch_grow(std::move(grown), *handle, meet);
}

void grow_as_newcomer(int size, const comm_unique_id_t* id, int rank, Communicator** handle, const Config* config) {
    const bool has_place = rank > 0 && rank < size && size <= COMM_MAX_RANKS;
    std::optional<Options> options;
    try {
        required(handle, "newcomm") = nullptr;
        options.emplace(config);
        if (!has_place) {
            throw Failure(Result::invalid_argument,
                          "rank is " + std::to_string(rank) + " and nRanks " + std::to_string(size) +
                              ", but with no comm, rank must follow the existing ranks and be below nRanks, which is "
                              "at most " +
                              std::to_string(COMM_MAX_RANKS));
        }
    } catch (const Failure&) {
        // The last rank is always a newcomer's.
        const int claimed = has_place ? rank : std::clamp(size, 2, COMM_MAX_RANKS) - 1;
        if (id != nullptr) before_tasks([place = *id, size, claimed] { leave_meeting(place, size, claimed); });
        throw;
    }
    auto grown = std::make_unique<Communicator>(rank, size, current_device(), options->blocking);
    const auto meet = [&comm = *grown, place = required(id, "uniqueId"), options] { comm.init(place, *options); };
    launch_grow(std::move(grown), *handle, meet);
}

}  // namespace

NCCL_FUNCTION(Result, ncclCommGetUniqueId, Communicator* comm, comm_unique_id_t* id) {
    return guarded([&] {
        required(id, "uniqueId");
        static_cast<void>(required(comm, "comm").hold_for_call());
        *id = make_id();
        comm->exchange_grow_id(*id);
    });
}

NCCL_FUNCTION(Result, ncclCommGrow, Communicator* comm, int size, const comm_unique_id_t* id, int rank,
              Communicator** grown, const Config* config) {
    return note_in_group(guarded([&] {
        comm != nullptr ? grow_as_member(*comm, size, id, rank, grown, config)
                        : grow_as_newcomer(size, id, rank, grown, config);
    }));
}

}  // namespace comm::nccl
