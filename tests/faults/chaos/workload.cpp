#include "tests/faults/chaos/workload.hpp"

#include <algorithm>
#include <array>

#include "tests/harness/ranks.hpp"

namespace faults {
namespace {

constexpr size_t capacity = size_t{1} << 17;
constexpr uint32_t poison = 0xdeadbeef;

// One call, from one rank's side. `block` elements come from or go to each rank.
struct Trial {
    comm_t comm;
    const uint32_t* in;
    uint32_t* out;
    size_t block;
    uint32_t number;
    size_t rank = static_cast<size_t>(comm_get_rank(comm));
    size_t size = static_cast<size_t>(comm_get_size(comm));

    [[nodiscard]] size_t root() const { return number % size; }
    [[nodiscard]] size_t behind() const { return (rank + size - 1) % size; }
    [[nodiscard]] uint32_t input(size_t of, size_t index) const {
        return static_cast<uint32_t>((index + 1) * (2 * of + 1) + size_t{number} * 1'000'003);
    }
    [[nodiscard]] uint32_t total(size_t index) const {
        uint32_t sum = 0;
        for (size_t of = 0; of < size; ++of) sum += input(of, index);
        return sum;
    }
};

struct Kind {
    const char* name;
    bool one_block;  // of output, and otherwise one for each rank
    comm_status_t (*submit)(const Trial&);
    uint32_t (*expected)(const Trial&, size_t index);
    bool needs_group = false;
};

constexpr std::array kinds{
    Kind{"allreduce", false,
         [](const Trial& t) {
             return comm_allreduce(t.in, t.out, t.block * t.size, COMM_UINT32, COMM_SUM, t.comm, nullptr);
         },
         [](const Trial& t, size_t i) { return t.total(i); }},
    Kind{"reduce_scatter", true,
         [](const Trial& t) {
             return comm_reduce_scatter(t.in, t.out, t.block, COMM_UINT32, COMM_SUM, t.comm, nullptr);
         },
         [](const Trial& t, size_t i) { return t.total(t.rank * t.block + i); }},
    Kind{"allgather", false,
         [](const Trial& t) { return comm_allgather(t.in, t.out, t.block, COMM_UINT32, t.comm, nullptr); },
         [](const Trial& t, size_t i) { return t.input(i / t.block, i % t.block); }},
    Kind{"alltoall", false,
         [](const Trial& t) { return comm_alltoall(t.in, t.out, t.block, COMM_UINT32, t.comm, nullptr); },
         [](const Trial& t, size_t i) { return t.input(i / t.block, t.rank * t.block + i % t.block); }},
    Kind{"broadcast", false,
         [](const Trial& t) {
             return comm_broadcast(t.in, t.out, t.block * t.size, COMM_UINT32, static_cast<int>(t.root()), t.comm,
                                   nullptr);
         },
         [](const Trial& t, size_t i) { return t.input(t.root(), i); }},
    Kind{"send and recv", false,
         [](const Trial& t) {
             const auto ahead = static_cast<int>((t.rank + 1) % t.size);
             const comm_status_t sent = comm_send(t.in, t.block * t.size, COMM_UINT32, ahead, 0, t.comm, nullptr);
             if (sent != COMM_OK) return sent;
             return comm_recv(t.out, t.block * t.size, COMM_UINT32, static_cast<int>(t.behind()), 0, t.comm, nullptr);
         },
         [](const Trial& t, size_t i) { return t.input(t.behind(), i); }, true},
};

enum class Way : uint8_t { blocking, group, request };

comm_status_t run(const Kind& kind, const Trial& trial, Way way) {
    if (way == Way::blocking && !kind.needs_group) return kind.submit(trial);
    if (const comm_status_t started = comm_group_start(); started != COMM_OK) {
        comm_abort(trial.comm);  // since no peer could know
        return started;
    }
    const comm_status_t submitted = kind.submit(trial);
    comm_request_t request = nullptr;
    comm_status_t status = comm_group_end(way == Way::request ? &request : nullptr);
    if (request != nullptr) status = comm_wait(request);
    comm_request_free(request);
    return status == COMM_OK ? submitted : status;
}

}  // namespace

Workload::Workload(unsigned seed, bool with_requests) : random_(seed), with_requests_(with_requests) {
    if (random_() % 2 == 0) {
        REQUIRE_OK(comm_mem_alloc(2 * capacity * sizeof(uint32_t), COMM_HOST, &pooled_));
    } else {
        ordinary_.resize(2 * capacity);
    }
    in_ = {pooled_ != nullptr ? static_cast<uint32_t*>(pooled_) : ordinary_.data(), capacity};
    out_ = {in_.data() + capacity, capacity};
}

Workload::~Workload() {
    if (pooled_ != nullptr) comm_mem_free(pooled_);
}

comm_status_t Workload::next_call(comm_t comm, const Caller& caller) {
    const Kind& kind = kinds[random_() % kinds.size()];
    const size_t most = capacity / static_cast<size_t>(comm_get_size(comm)) >> (random_() % 4 * 4);
    const Trial trial{comm, in_.data(), out_.data(), 1 + random_() % most, ++calls_};
    for (size_t i = 0; i < trial.block * trial.size; ++i) in_[i] = trial.input(trial.rank, i);

    const auto way = static_cast<Way>(random_() % (with_requests_ ? 3 : 2));
    const comm_status_t status = caller([&] { return run(kind, trial, way); });
    failed_ = status != COMM_OK;
    if (failed_) {
        std::ranges::fill(in_, poison);
        std::ranges::fill(out_, poison);
        return status;
    }
    for (size_t i = 0; i < trial.block * (kind.one_block ? 1 : trial.size); ++i) {
        if (out_[i] != kind.expected(trial, i))
            FAIL("element ", i, " of call ", calls_, " is wrong: ", std::string(kind.name));
    }
    return status;
}

bool Workload::untouched() const {
    const auto poisoned = [](std::span<const uint32_t> buffer) {
        return std::ranges::count(buffer, poison) == capacity;
    };
    return !failed_ || (poisoned(in_) && poisoned(out_));
}

}  // namespace faults
