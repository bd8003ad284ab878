#include "tools/growth/patterns.hpp"

#include <array>
#include <atomic>
#include <numeric>

#include "tools/common/job.hpp"

namespace comm::tools {
namespace {

// One number for each item, which a call carries from rank 0 to rank 1.
class Items {
public:
    Items(comm_t comm, int count) : comm_(comm), values_(static_cast<size_t>(count)) {
        if (sends()) std::iota(values_.begin(), values_.end(), 1);
    }

    [[nodiscard]] bool sends() const { return comm_get_rank(comm_) == 0; }

    void message(int item, int tag) {
        check(sends() ? comm_send(at(item), 1, COMM_INT32, 1, tag, comm_, nullptr)
                      : comm_recv(at(item), 1, COMM_INT32, 0, tag, comm_, nullptr));
    }
    void allreduce(int item, comm_t on) {
        check(comm_allreduce(at(item), at(item), 1, COMM_INT32, COMM_MAX, on, nullptr));
    }

    template <class Calls>
    comm_request_t begin(Calls calls) {
        check(comm_group_start());
        calls();
        check(comm_group_end(&requests_.emplace_back()));
        return requests_.back();
    }

    void finish() {
        for (comm_request_t request : requests_) {
            check(comm_wait(request));
            check(comm_request_free(request));
        }
        for (int32_t expected = 0; const int32_t value : values_) {
            if (value != ++expected) throw std::runtime_error("an item arrived wrong");
        }
    }

private:
    int32_t* at(int item) { return &values_.at(static_cast<size_t>(item)); }

    comm_t comm_;
    std::vector<int32_t> values_;
    std::vector<comm_request_t> requests_;
};

void grouped_messages(comm_t comm, int count) {
    Items items(comm, count);
    check(comm_group_start());
    for (int item = 0; item < count; ++item) items.message(item, 0);
    check(comm_group_end(nullptr));
    items.finish();
}

// One rank begins all of its calls. Then the other makes its own one at a time.
void one_ahead(comm_t comm, int count, bool sender_is_ahead, bool reversed) {
    Items items(comm, count);
    const bool ahead = items.sends() == sender_is_ahead;
    for (int item = 0; ahead && item < count; ++item) items.begin([&] { items.message(item, item); });
    check(comm_barrier(comm));
    for (int turn = 0; !ahead && turn < count; ++turn) {
        const int item = reversed ? count - 1 - turn : turn;
        items.message(item, item);
    }
    items.finish();
}

void grouped_collectives(comm_t comm, int count) {
    Items items(comm, count);
    check(comm_group_start());
    for (int item = 0; item < count; ++item) items.allreduce(item, comm);
    check(comm_group_end(nullptr));
    items.finish();
}

void nested_groups(comm_t comm, int count) {
    Items items(comm, count);
    for (int item = 0; item < count; ++item) {
        check(comm_group_start());
        items.allreduce(item, comm);
    }
    for (int item = 0; item < count; ++item) check(comm_group_end(nullptr));
    items.finish();
}

void callbacks(comm_t comm, int count) {
    Items items(comm, count);
    static std::atomic<int> unfinished;  // which callbacks may still touch after a call has failed
    unfinished = count;
    const comm_callback_t count_down = [](void*, comm_status_t) {
        if (--unfinished == 0) unfinished.notify_one();
    };
    for (int item = 0; item < count; ++item)
        check(comm_request_on_done(items.begin([&] { items.allreduce(item, comm); }), count_down, nullptr));
    for (int left = unfinished; left > 0; left = unfinished) unfinished.wait(left);
    items.finish();
}

void recordings(comm_t comm, int count) {
    Items items(comm, count);
    std::vector<comm_persistent_t> all(static_cast<size_t>(count));
    for (int item = 0; comm_persistent_t& recording : all) {
        check(comm_group_start());
        items.allreduce(item++, comm);
        check(comm_group_end_persistent(&recording));
    }
    for (comm_persistent_t recording : all) check(comm_start(recording, nullptr));
    for (comm_persistent_t recording : all) check(comm_persistent_free(recording));
    items.finish();
}

void communicators(comm_t comm, int count) {
    Items items(comm, count);
    std::vector<comm_t> parts(static_cast<size_t>(count));
    for (comm_t& part : parts) check(comm_split(comm, 0, 0, &part, nullptr));
    for (int item = 0; comm_t part : parts) items.allreduce(item++, part);
    for (comm_t part : parts) check(comm_destroy(part));
    items.finish();
}

void fragmented_pool(comm_t /*comm*/, int count) {
    std::vector<void*> buffers(static_cast<size_t>(count));
    for (void*& buffer : buffers) check(comm_mem_alloc(200, COMM_HOST, &buffer));
    for (size_t i = 0; i < buffers.size(); i += 2) check(comm_mem_free(buffers[i]));
    for (size_t i = 0; i < buffers.size(); i += 2) check(comm_mem_alloc(500, COMM_HOST, &buffers[i]));
    for (void* buffer : buffers) check(comm_mem_free(buffer));
}

void registrations(comm_t /*comm*/, int count) {
    std::vector<int64_t> values(static_cast<size_t>(count));
    for (int64_t& value : values) check(comm_mem_register(&value, sizeof value));
    for (int64_t& value : values) check(comm_mem_deregister(&value));
}

constexpr std::array patterns{
    Pattern{"grouped-messages", "sends or receives in one group", 10'000, grouped_messages},
    Pattern{"queued-sends", "sends begun before any receive", 10'000,
            [](comm_t comm, int count) { one_ahead(comm, count, true, false); }},
    Pattern{"reversed-sends", "the same, received last first", 10'000,
            [](comm_t comm, int count) { one_ahead(comm, count, true, true); }},
    Pattern{"posted-receives", "receives begun before any send, and sent last first", 10'000,
            [](comm_t comm, int count) { one_ahead(comm, count, false, true); }},
    Pattern{"grouped-collectives", "allreduces in one group", 10'000, grouped_collectives},
    Pattern{"nested-groups", "groups inside each other, with an allreduce in each", 10'000, nested_groups},
    Pattern{"callbacks", "allreduces in flight, each with a request and a callback", 10'000, callbacks},
    Pattern{"recordings", "persistent allreduces, each started once", 10'000, recordings},
    Pattern{"communicators", "parts that live at once, with an allreduce on each", 300, communicators},
    Pattern{"pool", "pool buffers, of which every second is replaced by a larger one", 10'000, fragmented_pool, false},
    Pattern{"registrations", "registered buffers", 10'000, registrations, false},
};

}  // namespace

std::span<const Pattern> growth_patterns() { return patterns; }

}  // namespace comm::tools
