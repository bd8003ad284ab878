// libcomm for C++20: owners for the handles of <comm/comm.h>, counts and types taken from ranges, and exceptions.
#pragma once

#include <comm/comm.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace comm::inline v1 {

class Error : public std::runtime_error {
public:
    Error(comm_status_t status, const std::string& message) : std::runtime_error(message), status_(status) {}
    [[nodiscard]] comm_status_t status() const noexcept { return status_; }

private:
    comm_status_t status_;
};

inline void check(comm_status_t status) {
    if (status != COMM_OK) throw Error(status, comm_last_error());
}

inline int version() noexcept { return comm_get_version(); }
inline std::string_view to_string(comm_status_t status) { return comm_status_string(status); }

// The element type of T. Specialise it for another library's narrow floats, such as __half.
template <class T>
inline constexpr std::optional<comm_dtype_t> dtype_of = []() -> std::optional<comm_dtype_t> {
    if (std::is_same_v<T, bool>) return COMM_BOOL;
    if (std::is_same_v<T, float>) return COMM_FLOAT32;
    if (std::is_same_v<T, double>) return COMM_FLOAT64;
    if (std::is_same_v<T, std::byte>) return COMM_UINT8;
    if (!std::is_integral_v<T>) return std::nullopt;
    // Plain char is signed on some hosts only, and ranks must agree.
    const bool has_sign = std::is_signed_v<T> || std::is_same_v<T, char>;
    if (sizeof(T) == 1) return has_sign ? COMM_INT8 : COMM_UINT8;
    if (sizeof(T) == 2) return has_sign ? COMM_INT16 : COMM_UINT16;
    if (sizeof(T) == 4) return has_sign ? COMM_INT32 : COMM_UINT32;
    if (sizeof(T) == 8) return has_sign ? COMM_INT64 : COMM_UINT64;
    return std::nullopt;
}();

// The bits of the floats that C++20 has no type for.
enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};
enum class Float8E4M3 : std::uint8_t {};
enum class Float8E5M2 : std::uint8_t {};
template <>
inline constexpr std::optional<comm_dtype_t> dtype_of<Float16> = COMM_FLOAT16;
template <>
inline constexpr std::optional<comm_dtype_t> dtype_of<BFloat16> = COMM_BFLOAT16;
template <>
inline constexpr std::optional<comm_dtype_t> dtype_of<Float8E4M3> = COMM_FLOAT8_E4M3;
template <>
inline constexpr std::optional<comm_dtype_t> dtype_of<Float8E5M2> = COMM_FLOAT8_E5M2;

// A vector, array, span or the like, of a known element type. A temporary that owns its elements is not one: in a
// group or on a stream, a call outlives its statement.
template <class R>
concept Input = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && std::ranges::borrowed_range<R> &&
                dtype_of<std::ranges::range_value_t<R>>.has_value();

template <class R>
concept Output = Input<R> && std::ranges::output_range<R, std::ranges::range_value_t<R>>;

template <class R, class Other>
concept OutputFor = Output<R> && std::is_same_v<std::ranges::range_value_t<R>, std::ranges::range_value_t<Other>>;

// Each rank's part of an uneven buffer, in elements. Without offsets the parts are packed in rank order.
struct Parts {
    std::span<const std::size_t> counts;
    std::span<const std::size_t> offsets = {};
};

struct Config : comm_config_t {
    Config() noexcept : comm_config_t(COMM_CONFIG_INIT) {}
};

inline comm_unique_id_t unique_id() {
    comm_unique_id_t id;
    check(comm_get_unique_id(&id));
    return id;
}

namespace detail {

template <auto release>
struct Releaser {
    template <class T>
    void operator()(T* resource) const noexcept {
        release(resource);
    }
};

template <class R>
inline constexpr comm_dtype_t dtype = *dtype_of<std::ranges::range_value_t<R>>;

inline comm_status_t finish(comm_request_t request) {
    comm_wait(request);
    return comm_request_free(request);
}

template <class Calls>
void run_group(Calls&& calls, comm_request_t* request) {
    check(comm_group_start());
    try {
        std::forward<Calls>(calls)();
    } catch (...) {
        comm_group_end(nullptr);
        throw;
    }
    check(comm_group_end(request));
}

}  // namespace detail

// Calls in flight. The destructor waits for them, so declare a request after its buffers. An empty one is done.
class Request {
public:
    Request() = default;
    explicit Request(comm_request_t owned) noexcept : handle_(owned) {}

    [[nodiscard]] comm_request_t get() const noexcept { return handle_.get(); }

    [[nodiscard]] bool test() const {
        int done = 1;
        if (handle_) check(comm_test(get(), &done));
        return done != 0;
    }
    void wait() const {
        if (handle_) check(comm_wait(get()));
    }
    [[nodiscard]] bool wait_for(std::chrono::duration<double> longest) const {
        int done = 1;
        if (handle_) check(comm_wait_for(get(), longest.count() < 0 ? 0 : longest.count(), &done));
        return done != 0;
    }

    // Calls `callback(failure)` once, with a null std::exception_ptr for success. It must not throw.
    template <class Callback>
    void on_done(Callback callback) const {
        if (!handle_) return static_cast<void>(callback(std::exception_ptr()));
        auto owned = std::make_unique<Callback>(std::move(callback));
        const auto run = [](void* context, comm_status_t status) noexcept {
            const std::unique_ptr<Callback> once(static_cast<Callback*>(context));
            std::exception_ptr failure;
            try {
                check(status);
            } catch (...) {
                failure = std::current_exception();
            }
            (*once)(std::move(failure));
        };
        check(comm_request_on_done(get(), run, owned.get()));
        static_cast<void>(owned.release());
    }

    // Lets the calls go on with nobody waiting for them.
    void detach() {
        if (handle_) check(comm_request_free(handle_.release()));
    }

private:
    std::unique_ptr<comm_request, detail::Releaser<detail::finish>> handle_;
};

// Runs the calls that `calls()` makes together, and waits for them.
template <class Calls>
void group(Calls&& calls) {
    detail::run_group(std::forward<Calls>(calls), nullptr);
}

// Begins the calls that `calls()` makes, together.
template <class Calls>
[[nodiscard]] Request start(Calls&& calls) {
    comm_request_t request = nullptr;
    detail::run_group(std::forward<Calls>(calls), &request);
    return Request(request);
}

// Calls that were checked and planned once. Starts in flight outlast it.
class Persistent {
public:
    Persistent() = default;
    explicit Persistent(comm_persistent_t owned) noexcept : handle_(owned) {}

    explicit operator bool() const noexcept { return handle_ != nullptr; }
    [[nodiscard]] comm_persistent_t get() const noexcept { return handle_.get(); }

    // Makes the calls as `group` would.
    void run() const { check(comm_start(get(), nullptr)); }
    [[nodiscard]] Request start() const {
        comm_request_t request = nullptr;
        check(comm_start(get(), &request));
        return Request(request);
    }

private:
    std::unique_ptr<comm_persistent, detail::Releaser<comm_persistent_free>> handle_;
};

// Records the calls that `calls()` makes. None of them runs, even if it throws.
template <class Calls>
[[nodiscard]] Persistent record(Calls&& calls) {
    comm_persistent_t recorded = nullptr;
    check(comm_group_start());
    try {
        std::forward<Calls>(calls)();
    } catch (...) {
        comm_group_end_persistent(&recorded);
        comm_persistent_free(recorded);
        throw;
    }
    check(comm_group_end_persistent(&recorded));
    return Persistent(recorded);
}

// Uninitialised pool memory, which peers and network cards reach without a copy.
template <class T>
class Buffer {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    explicit Buffer(std::size_t count, int device = COMM_HOST) : count_(count) {
        if (count > COMM_MAX_BYTES / sizeof(T)) throw Error(COMM_ERR_ARGUMENT, "a buffer exceeds COMM_MAX_BYTES");
        void* memory = nullptr;
        if (count != 0) check(comm_mem_alloc(count * sizeof(T), device, &memory));
        memory_.reset(static_cast<T*>(memory));
    }

    [[nodiscard]] std::size_t size() const noexcept { return memory_ ? count_ : 0; }
    [[nodiscard]] T* data() const noexcept { return memory_.get(); }
    [[nodiscard]] T* begin() const noexcept { return data(); }
    [[nodiscard]] T* end() const noexcept { return data() + size(); }
    T& operator[](std::size_t index) const noexcept { return data()[index]; }

private:
    std::unique_ptr<T, detail::Releaser<comm_mem_free>> memory_;
    std::size_t count_;
};

// Keeps the caller's own memory registered. That memory must outlive it.
class Registration {
public:
    template <Output R>
    explicit Registration(R&& range) {
        const auto bytes = std::as_writable_bytes(std::span(range));
        if (bytes.empty()) return;
        check(comm_mem_register(bytes.data(), bytes.size()));
        memory_.reset(bytes.data());
    }

private:
    std::unique_ptr<std::byte, detail::Releaser<comm_mem_deregister>> memory_;
};

// NOLINTBEGIN(readability-make-member-function-const): calls change what the handle points to
// A range that a rank does not use, such as `receive` of a gather away from its root, may have any size.
class Communicator {
public:
    Communicator() = default;
    // For what the C API made, as with comm_init_mpi.
    explicit Communicator(comm_t owned) noexcept : handle_(owned) {}

    static Communicator init(const Config& config = {}) {
        return make([&](comm_t* made) { return comm_init(made, &config); });
    }
    static Communicator init(const comm_bootstrap_t& bootstrap, const Config& config = {}) {
        return make([&](comm_t* made) { return comm_init_custom(made, &bootstrap, &config); });
    }
    static Communicator init(int size, const comm_unique_id_t& id, int rank, const Config& config = {}) {
        return make([&](comm_t* made) { return comm_init_rank(made, size, &id, rank, &config); });
    }
    // Empty for COMM_NO_COLOR.
    [[nodiscard]] Communicator split(int color, int key, const Config& config = {}) {
        return make([&](comm_t* made) { return comm_split(get(), color, key, made, &config); });
    }
    [[nodiscard]] Communicator shrink(const Config& config = {}) {
        return make([&](comm_t* made) { return comm_shrink(get(), made, &config); });
    }
    [[nodiscard]] Communicator shrink_excluding(std::span<const int> ranks, const Config& config = {}) {
        const auto count = static_cast<int>(ranks.size());
        return make([&](comm_t* made) { return comm_shrink_excluding(get(), ranks.data(), count, made, &config); });
    }
    void abort() { check(comm_abort(get())); }
    void revoke() { check(comm_revoke(get())); }
    void flush() { check(comm_flush(get())); }
    // The destructor does the same, but cannot report a failure.
    void destroy() {
        if (handle_) check(comm_destroy(release()));
    }

    explicit operator bool() const noexcept { return handle_ != nullptr; }
    [[nodiscard]] comm_t get() const noexcept { return handle_.get(); }
    [[nodiscard]] comm_t release() noexcept { return handle_.release(); }

    [[nodiscard]] int rank() const { return answer(comm_get_rank(get())); }
    [[nodiscard]] int size() const { return answer(comm_get_size(get())); }
    [[nodiscard]] int parent_rank(int rank) const { return answer(comm_get_parent_rank(get(), rank)); }
    [[nodiscard]] std::int64_t parent_completed() const { return answer(comm_get_parent_completed(get())); }
    [[nodiscard]] std::string host(int rank) const { return text(comm_get_host(get(), rank)); }
    [[nodiscard]] std::string transport(int peer) const { return text(comm_get_transport(get(), peer)); }
    [[nodiscard]] std::string algorithm() const { return text(comm_get_algorithm(get())); }
    [[nodiscard]] comm_status_t async_error() const noexcept { return comm_async_error(get()); }
    [[nodiscard]] comm_counters_t counters(int peer) const {
        comm_counters_t counters{};
        counters.size = sizeof counters;
        check(comm_get_counters(get(), peer, &counters));
        return counters;
    }

    void barrier() { check(comm_barrier(get())); }

    template <Input S, OutputFor<S> R>
    void allreduce(S&& send, R&& receive, comm_op_t op = COMM_SUM, void* stream = nullptr) {
        expect("allreduce", "receive", receive, count(send));
        check(comm_allreduce(data(send), data(receive), count(send), detail::dtype<S>, op, get(), stream));
    }
    template <Output R>
    void allreduce(R&& values, comm_op_t op = COMM_SUM, void* stream = nullptr) {
        allreduce(values, values, op, stream);
    }
    template <Input S, OutputFor<S> R>
    void reduce(S&& send, R&& receive, comm_op_t op, int root, void* stream = nullptr) {
        if (rank() == root) expect("reduce", "receive", receive, count(send));
        check(comm_reduce(data(send), data(receive), count(send), detail::dtype<S>, op, root, get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void reduce_scatter(S&& send, R&& receive, comm_op_t op = COMM_SUM, void* stream = nullptr) {
        expect("reduce_scatter", "send", send, count(receive) * ranks());
        check(comm_reduce_scatter(data(send), data(receive), count(receive), detail::dtype<S>, op, get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void broadcast(S&& send, R&& receive, int root, void* stream = nullptr) {
        if (rank() == root) expect("broadcast", "send", send, count(receive));
        check(comm_broadcast(data(send), data(receive), count(receive), detail::dtype<S>, root, get(), stream));
    }
    template <Output R>
    void broadcast(R&& values, int root, void* stream = nullptr) {
        broadcast(values, values, root, stream);
    }
    template <Input S, OutputFor<S> R>
    void gather(S&& send, R&& receive, int root, void* stream = nullptr) {
        if (rank() == root) expect("gather", "receive", receive, count(send) * ranks());
        check(comm_gather(data(send), data(receive), count(send), detail::dtype<S>, root, get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void scatter(S&& send, R&& receive, int root, void* stream = nullptr) {
        if (rank() == root) expect("scatter", "send", send, count(receive) * ranks());
        check(comm_scatter(data(send), data(receive), count(receive), detail::dtype<S>, root, get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void allgather(S&& send, R&& receive, void* stream = nullptr) {
        expect("allgather", "receive", receive, count(send) * ranks());
        check(comm_allgather(data(send), data(receive), count(send), detail::dtype<S>, get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void alltoall(S&& send, R&& receive, void* stream = nullptr) {
        if (count(send) % ranks() != 0) refuse("alltoall: the size of send is no multiple of the number of ranks");
        expect("alltoall", "receive", receive, count(send));
        check(comm_alltoall(data(send), data(receive), count(send) / ranks(), detail::dtype<S>, get(), stream));
    }

    template <Input S, OutputFor<S> R>
    void allgatherv(S&& send, R&& receive, const Parts& parts, void* stream = nullptr) {
        expect_within("allgatherv", "receive", count(receive), parts);
        expect("allgatherv", "send", send, parts.counts[static_cast<std::size_t>(rank())]);
        check(comm_allgatherv(data(send), data(receive), parts.counts.data(), offsets(parts), detail::dtype<S>, get(),
                              stream));
    }
    template <Input S, OutputFor<S> R>
    void reduce_scatterv(S&& send, const Parts& parts, R&& receive, comm_op_t op = COMM_SUM, void* stream = nullptr) {
        expect_within("reduce_scatterv", "send", count(send), parts);
        expect("reduce_scatterv", "receive", receive, parts.counts[static_cast<std::size_t>(rank())]);
        check(comm_reduce_scatterv(data(send), parts.counts.data(), offsets(parts), data(receive), detail::dtype<S>, op,
                                   get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void alltoallv(S&& send, const Parts& sent, R&& receive, const Parts& received, void* stream = nullptr) {
        expect_within("alltoallv", "send", count(send), sent);
        expect_within("alltoallv", "receive", count(receive), received);
        check(comm_alltoallv(data(send), sent.counts.data(), offsets(sent), data(receive), received.counts.data(),
                             offsets(received), detail::dtype<S>, get(), stream));
    }

    template <Input S>
    void send(S&& values, int peer, int tag = 0, void* stream = nullptr) {
        check(comm_send(data(values), count(values), detail::dtype<S>, peer, tag, get(), stream));
    }
    template <Output R>
    void recv(R&& values, int peer, int tag = 0, void* stream = nullptr) {
        check(comm_recv(data(values), count(values), detail::dtype<R>, peer, tag, get(), stream));
    }

private:
    template <class Init>
    static Communicator make(Init init) {
        comm_t made = nullptr;
        check(init(&made));
        return Communicator(made);
    }
    template <class Number>
    static Number answer(Number number) {
        if (number < 0) check(COMM_ERR_ARGUMENT);
        return number;
    }
    static std::string text(const char* answer) {
        if (answer == nullptr) throw Error(COMM_ERR_ARGUMENT, comm_last_error());
        return answer;
    }
    static constexpr auto data = std::ranges::data;
    static std::size_t count(auto& range) { return std::ranges::size(range); }
    static const std::size_t* offsets(const Parts& parts) {
        return parts.offsets.empty() ? nullptr : parts.offsets.data();
    }
    [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(size()); }

    // A refused collective must still take its place in the sequence, or peers that went ahead with it would pair it
    // with this rank's next one. So the library is given a call that it refuses too.
    [[noreturn]] void refuse(const std::string& why) {
        comm_allreduce(nullptr, nullptr, std::numeric_limits<std::size_t>::max(), COMM_UINT8, COMM_SUM, get(), nullptr);
        throw Error(COMM_ERR_ARGUMENT, why);
    }
    void expect(const char* call, const char* name, auto& range, std::size_t needed) {
        if (count(range) == needed) return;
        refuse(std::string(call) + ": " + name + " has " + std::to_string(count(range)) + " elements and needs " +
               std::to_string(needed));
    }
    void expect_within(const char* call, const char* name, std::size_t elements, const Parts& parts) {
        expect(call, "counts", parts.counts, ranks());
        if (!parts.offsets.empty()) expect(call, "offsets", parts.offsets, ranks());
        std::size_t end = 0;
        for (std::size_t part = 0; part < parts.counts.size(); ++part) {
            const std::size_t offset = parts.offsets.empty() ? end : parts.offsets[part];
            if (parts.counts[part] != 0 && (offset > elements || parts.counts[part] > elements - offset)) {
                refuse(std::string(call) + ": rank " + std::to_string(part) + "'s part runs past the end of " + name);
            }
            end = offset + parts.counts[part];
        }
    }

    std::unique_ptr<comm_communicator, detail::Releaser<comm_destroy>> handle_;
};
// NOLINTEND(readability-make-member-function-const)

}  // namespace comm::inline v1
