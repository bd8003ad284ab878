// libcomm for C++20: owners for the handles of <comm/comm.h>, counts and types taken from the arguments, and
// exceptions.
#pragma once

#if __cplusplus < 202002L
#error "<comm/comm.hpp> needs C++20: compile with -std=c++20"
#endif

#include <comm/comm.h>

#include <chrono>
#include <complex>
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
#include <vector>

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
    if (std::is_same_v<T, std::complex<float>>) return COMM_COMPLEX64;
    if (std::is_same_v<T, std::complex<double>>) return COMM_COMPLEX128;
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

// For COMM_MINLOC and COMM_MAXLOC.
template <class T>
struct Indexed {
    T value;
    std::int32_t index;

    bool operator==(const Indexed&) const = default;
};
template <class T>
inline constexpr std::optional<comm_dtype_t> dtype_of<Indexed<T>> = []() -> std::optional<comm_dtype_t> {
    if (dtype_of<T> == COMM_INT16) return COMM_INT16_INDEX;
    if (dtype_of<T> == COMM_INT32) return COMM_INT32_INDEX;
    if (dtype_of<T> == COMM_INT64) return COMM_INT64_INDEX;
    if (dtype_of<T> == COMM_FLOAT32) return COMM_FLOAT32_INDEX;
    if (dtype_of<T> == COMM_FLOAT64) return COMM_FLOAT64_INDEX;
    return std::nullopt;
}();

// What can travel: a type with a dtype, or as its bytes a plain struct. A pointer or a view would mean nothing to a
// peer.
template <class T>
concept Element =
    std::is_object_v<T> && (dtype_of<T>.has_value() || (std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> &&
                                                        !std::is_null_pointer_v<T> && !std::ranges::view<T>));

namespace detail {

template <class R>
    requires std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && std::ranges::borrowed_range<R>
auto elements(R&& range) {
    return std::span(std::ranges::data(range), std::ranges::size(range));
}

template <class T>
    requires(std::is_lvalue_reference_v<T> && !std::ranges::range<T> && std::is_object_v<std::remove_reference_t<T>>)
auto elements(T&& one) {
    return std::span(std::addressof(one), 1);
}

template <class R>
using Elements = decltype(detail::elements(std::declval<R>()));
template <class R>
using Value = typename Elements<R>::value_type;

}  // namespace detail

// A vector, array, span or the like, or a variable that is one element. A temporary that owns its elements is neither:
// in a group or on a stream, a call outlives its statement.
template <class R>
concept Input = Element<detail::Value<R>>;

template <class R>
concept Output = Input<R> && !std::is_const_v<typename detail::Elements<R>::element_type>;

template <class R, class Other>
concept OutputFor = Output<R> && std::is_same_v<detail::Value<R>, detail::Value<Other>>;

// It goes with a count. An array is a range instead, since the number after it could as well be a rank.
template <class P>
concept Pointer = std::is_pointer_v<std::remove_reference_t<P>> &&
                  Element<std::remove_cv_t<std::remove_pointer_t<std::remove_reference_t<P>>>>;

// Says that a reduction's function may take the ranks in any order, which allows faster algorithms.
template <class F>
struct Commutative {
    F&& function;
};
template <class F>
Commutative<F> commutative(F&& function) {
    return {std::forward<F>(function)};
}

// How a reduction combines elements: by a comm_op_t, or by an associative function `T(const T& lower, const T& higher)`
// under the rules of comm_reduction_t. If that throws, the communicator breaks. One that has state must be a variable,
// and last as long as the buffers.
template <class T>
class Op {
    template <class F, class Plain = std::remove_cvref_t<F>>
    static constexpr bool is_stateless = std::is_empty_v<Plain> && std::is_default_constructible_v<Plain>;
    template <class F>
    static constexpr bool is_function = std::is_function_v<std::remove_pointer_t<std::decay_t<F>>>;

public:
    // NOLINTBEGIN(*-explicit-*, *-forwarding-reference-overload): each stands for the argument of a call
    Op(comm_op_t op) noexcept
        requires(dtype_of<T>.has_value())
        : built_in_(op) {}

    template <class F>
        requires std::is_invocable_r_v<T, F&, const T&, const T&> &&
                 (is_stateless<F> || is_function<F> || std::is_lvalue_reference_v<F>)
    Op(F&& function) noexcept : custom_{sizeof(T), combine<std::remove_reference_t<F>>, nullptr, 0} {
        static_assert(alignof(T) <= 64);
        if constexpr (is_function<F>) {
            custom_.context = reinterpret_cast<void*>(+function);
        } else if constexpr (!is_stateless<F>) {
            custom_.context = const_cast<std::remove_cvref_t<F>*>(std::addressof(function));
        }
    }

    template <class F>
        requires std::is_constructible_v<Op, F>
    Op(const Commutative<F>& marked) noexcept : Op(std::forward<F>(marked.function)) {
        custom_.commutative = 1;
    }
    // NOLINTEND(*-explicit-*, *-forwarding-reference-overload)

    // Makes whichever of the two C calls is for this operation. `call` passes on what stands for it there.
    template <class BuiltIn, class Custom, class Call>
    void run(BuiltIn built_in, Custom custom, Call call) const {
        if constexpr (dtype_of<T>.has_value()) {
            if (custom_.combine == nullptr) return check(call(built_in, *dtype_of<T>, built_in_));
        }
        check(call(custom, &custom_));
    }

private:
    template <class F>
    static int combine(void* context, const void* in, void* inout, std::size_t count) noexcept {
        const auto apply = [&](auto&& function) {
            const auto* const lower = static_cast<const T*>(in);
            auto* const higher = static_cast<T*>(inout);
            for (std::size_t i = 0; i < count; ++i)
                higher[i] = static_cast<T>(function(lower[i], std::as_const(higher[i])));
        };
        try {
            if constexpr (is_function<F>) {
                apply(reinterpret_cast<std::decay_t<F>>(context));
            } else if constexpr (is_stateless<F>) {
                apply(F{});
            } else {
                apply(*static_cast<F*>(context));
            }
            return 0;
        } catch (...) {
            return 1;
        }
    }

    comm_op_t built_in_ = COMM_SUM;
    comm_reduction_t custom_{};
};

// What a receive has matched.
struct Received : comm_received_t {
    Received() noexcept : comm_received_t{COMM_ANY_SOURCE, 0} {}

    template <class T>
    [[nodiscard]] std::size_t count() const noexcept {
        return bytes / sizeof(T);
    }
};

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

inline comm_unique_id_t unique_id(const Config& config) {
    comm_unique_id_t id;
    check(comm_get_unique_id_with(&id, &config));
    return id;
}

inline int current_device() noexcept { return comm_get_current_device(); }
// Throws why not, unless this process could use that tier with that GPU.
inline void probe_device_tier(int device, const std::string& tier, const Config& config = {}) {
    check(comm_probe_device_tier(device, tier.c_str(), &config));
}

namespace detail {

template <auto release>
struct Releaser {
    template <class T>
    void operator()(T* resource) const noexcept {
        release(resource);
    }
};

// The dtype that a buffer travels as, and how many of those each of its elements is.
template <class R>
inline constexpr comm_dtype_t dtype = dtype_of<Value<R>>.value_or(COMM_UINT8);
template <class R>
inline constexpr std::size_t width = dtype_of<Value<R>> ? 1 : sizeof(Value<R>);

// Of a buffer that needs arithmetic.
template <class R>
inline constexpr comm_dtype_t number = dtype_of<Value<R>>.value();

template <class R>
using OpFor = Op<Value<R>>;
template <class P>
using ValueAt = std::remove_cv_t<std::remove_pointer_t<std::remove_reference_t<P>>>;
template <class P>
using OpAt = Op<ValueAt<P>>;

// The arrays of `parts` for the C API, whose elements are `width` times as many. They allocate only for a plain struct.
class Arrays {
public:
    Arrays(const Parts& parts, std::size_t width) : parts_(parts) {
        if (width == 1) return;
        scaled_.assign(parts.counts.begin(), parts.counts.end());
        scaled_.insert(scaled_.end(), parts.offsets.begin(), parts.offsets.end());
        for (std::size_t& number : scaled_) number *= width;
        parts_ = {std::span(scaled_).first(parts.counts.size()), std::span(scaled_).subspan(parts.counts.size())};
    }
    Arrays(const Arrays&) = delete;

    [[nodiscard]] const std::size_t* counts() const { return parts_.counts.data(); }
    [[nodiscard]] const std::size_t* offsets() const {
        return parts_.offsets.empty() ? nullptr : parts_.offsets.data();
    }

private:
    Parts parts_;
    std::vector<std::size_t> scaled_;
};

inline comm_status_t finish(comm_request_t request) {
    comm_wait(request);
    return comm_request_free(request);
}

// It leaves the group open, unless `calls` throws.
template <class Calls>
void fill_group(Calls&& calls) {
    check(comm_group_start());
    try {
        std::forward<Calls>(calls)();
    } catch (...) {
        comm_group_end(nullptr);
        throw;
    }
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
    detail::fill_group(std::forward<Calls>(calls));
    check(comm_group_end(nullptr));
}

// Begins the calls that `calls()` makes, together.
template <class Calls>
[[nodiscard]] Request start(Calls&& calls) {
    comm_request_t request = nullptr;
    detail::fill_group(std::forward<Calls>(calls));
    check(comm_group_end(&request));
    return Request(request);
}

// The same, but this thread first runs them itself, until they are done or have stood still for `patience`.
template <class Calls>
[[nodiscard]] Request start_here(Calls&& calls, std::chrono::duration<double> patience) {
    comm_request_t request = nullptr;
    detail::fill_group(std::forward<Calls>(calls));
    check(comm_group_end_here(&request, patience.count() > 0 ? patience.count() : 0));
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
        const auto bytes = std::as_writable_bytes(detail::elements(range));
        if (bytes.empty()) return;
        check(comm_mem_register(bytes.data(), bytes.size()));
        memory_.reset(bytes.data());
    }

private:
    std::unique_ptr<std::byte, detail::Releaser<comm_mem_deregister>> memory_;
};

// Lets any thread end the inits and joins that were given it, which it must outlive.
class Cancellation {
public:
    Cancellation() {
        comm_cancellation_t made = nullptr;
        check(comm_cancellation_create(&made));
        handle_.reset(made);
    }

    [[nodiscard]] comm_cancellation_t get() const noexcept { return handle_.get(); }
    void cancel() const { check(comm_cancel(get())); }

private:
    std::unique_ptr<comm_cancellation, detail::Releaser<comm_cancellation_free>> handle_;
};

// NOLINTBEGIN(readability-make-member-function-const): calls change what the handle points to
// A buffer that a rank does not use, such as `receive` of a gather away from its root, may have any size.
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
    static Communicator init(int size, const comm_unique_id_t& id, int rank, const Config& config,
                             const Cancellation& cancellation) {
        return make([&](comm_t* made) {
            return comm_init_rank_cancellable(made, size, &id, rank, &config, cancellation.get());
        });
    }
    static Communicator join(const Config& config = {}) {
        return make([&](comm_t* made) { return comm_join(made, &config); });
    }
    static Communicator join(const Config& config, const Cancellation& cancellation) {
        return make([&](comm_t* made) { return comm_join_cancellable(made, &config, cancellation.get()); });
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
    // 0 takes those who wait now.
    [[nodiscard]] Communicator grow(int newcomers, const Config& config = {}) {
        return make([&](comm_t* made) { return comm_grow(get(), newcomers, made, &config); });
    }
    void abort() { check(comm_abort(get())); }
    void revoke() { check(comm_revoke(get())); }
    void flush() { check(comm_flush(get())); }
    // Zero goes back to COMM_TIMEOUT.
    void set_timeout(std::chrono::duration<double> timeout) { check(comm_set_timeout(get(), timeout.count())); }
    // `hook()` must not throw, and must last until it is replaced or the communicator is destroyed.
    template <class Hook>
    void set_wait_hook(Hook& hook) {
        check(comm_set_wait_hook(
            get(), [](void* context) noexcept { (*static_cast<Hook*>(context))(); },
            const_cast<std::remove_const_t<Hook>*>(std::addressof(hook))));
    }
    void set_wait_hook(std::nullptr_t) { check(comm_set_wait_hook(get(), nullptr, nullptr)); }
    // The destructor does the same, but cannot report a failure.
    void destroy() {
        if (handle_) check(comm_destroy(release()));
    }

    explicit operator bool() const noexcept { return handle_ != nullptr; }
    [[nodiscard]] comm_t get() const noexcept { return handle_.get(); }
    [[nodiscard]] comm_t release() noexcept { return handle_.release(); }

    [[nodiscard]] int rank() const { return answer(comm_get_rank(get())); }
    [[nodiscard]] int size() const { return answer(comm_get_size(get())); }
    // -1 for a newcomer, which rank 0 never is.
    [[nodiscard]] int parent_rank(int rank) const {
        answer(comm_get_parent_rank(get(), rank >= 0 && rank < size() ? 0 : rank));
        return comm_get_parent_rank(get(), rank);
    }
    [[nodiscard]] std::int64_t parent_completed() const { return answer(comm_get_parent_completed(get())); }
    [[nodiscard]] std::string host(int rank) const { return text(comm_get_host(get(), rank)); }
    [[nodiscard]] std::string transport(int peer) const { return text(comm_get_transport(get(), peer)); }
    [[nodiscard]] std::string algorithm() const { return text(comm_get_algorithm(get())); }
    [[nodiscard]] int device() const noexcept { return comm_get_device(get()); }
    [[nodiscard]] std::int64_t device_bytes() const { return answer(comm_get_device_bytes(get())); }
    [[nodiscard]] std::string device_tier(int peer) const { return text(comm_get_device_tier(get(), peer)); }
    [[nodiscard]] std::string device_tier_reason(int peer) const {
        return text(comm_get_device_tier_reason(get(), peer));
    }
    [[nodiscard]] comm_status_t async_error() const noexcept { return comm_async_error(get()); }
    [[nodiscard]] comm_counters_t counters(int peer) const {
        comm_counters_t counters{};
        counters.size = sizeof counters;
        check(comm_get_counters(get(), peer, &counters));
        return counters;
    }

    void barrier() { check(comm_barrier(get())); }

    template <Input S, OutputFor<S> R>
    void allreduce(S&& send, R&& receive, detail::OpFor<S> op = COMM_SUM, void* stream = nullptr) {
        expect("allreduce", "receive", receive, length(send));
        op.run(comm_allreduce, comm_allreduce_custom, [&](auto call, auto... how) {
            return call(data(send), data(receive), length(send), how..., get(), stream);
        });
    }
    template <Output R>
    void allreduce(R&& values, detail::OpFor<R> op = COMM_SUM, void* stream = nullptr) {
        allreduce(values, values, op, stream);
    }
    template <Input S, OutputFor<S> R>
    void reduce(S&& send, R&& receive, detail::OpFor<S> op, int root, void* stream = nullptr) {
        if (rank() == root) expect("reduce", "receive", receive, length(send));
        op.run(comm_reduce, comm_reduce_custom, [&](auto call, auto... how) {
            return call(data(send), data(receive), length(send), how..., root, get(), stream);
        });
    }
    template <Input S, OutputFor<S> R>
    void reduce_scatter(S&& send, R&& receive, detail::OpFor<S> op = COMM_SUM, void* stream = nullptr) {
        expect("reduce_scatter", "send", send, length(receive) * ranks());
        op.run(comm_reduce_scatter, comm_reduce_scatter_custom, [&](auto call, auto... how) {
            return call(data(send), data(receive), length(receive), how..., get(), stream);
        });
    }
    template <Input S, OutputFor<S> R>
    void scan(S&& send, R&& receive, detail::OpFor<S> op = COMM_SUM, void* stream = nullptr) {
        expect("scan", "receive", receive, length(send));
        op.run(comm_scan, comm_scan_custom, [&](auto call, auto... how) {
            return call(data(send), data(receive), length(send), how..., get(), stream);
        });
    }
    template <Output R>
    void scan(R&& values, detail::OpFor<R> op = COMM_SUM, void* stream = nullptr) {
        scan(values, values, op, stream);
    }
    // Rank 0's `receive` stays as it is.
    template <Input S, OutputFor<S> R>
    void exscan(S&& send, R&& receive, detail::OpFor<S> op = COMM_SUM, void* stream = nullptr) {
        if (rank() > 0) expect("exscan", "receive", receive, length(send));
        op.run(comm_exscan, comm_exscan_custom, [&](auto call, auto... how) {
            return call(data(send), data(receive), length(send), how..., get(), stream);
        });
    }
    template <Output R>
    void exscan(R&& values, detail::OpFor<R> op = COMM_SUM, void* stream = nullptr) {
        exscan(values, values, op, stream);
    }
    template <Input S, OutputFor<S> R>
    void broadcast(S&& send, R&& receive, int root, void* stream = nullptr) {
        if (rank() == root) expect("broadcast", "send", send, length(receive));
        check(comm_broadcast(data(send), data(receive), units(receive), detail::dtype<S>, root, get(), stream));
    }
    template <Output R>
    void broadcast(R&& values, int root, void* stream = nullptr) {
        broadcast<R&, R&>(values, values, root, stream);
    }
    template <Input S, OutputFor<S> R>
    void gather(S&& send, R&& receive, int root, void* stream = nullptr) {
        if (rank() == root) expect("gather", "receive", receive, length(send) * ranks());
        check(comm_gather(data(send), data(receive), units(send), detail::dtype<S>, root, get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void scatter(S&& send, R&& receive, int root, void* stream = nullptr) {
        if (rank() == root) expect("scatter", "send", send, length(receive) * ranks());
        check(comm_scatter(data(send), data(receive), units(receive), detail::dtype<S>, root, get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void allgather(S&& send, R&& receive, void* stream = nullptr) {
        expect("allgather", "receive", receive, length(send) * ranks());
        check(comm_allgather(data(send), data(receive), units(send), detail::dtype<S>, get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void alltoall(S&& send, R&& receive, void* stream = nullptr) {
        expect("alltoall", "receive", receive, length(send));
        check(comm_alltoall(data(send), data(receive), per_peer(send), detail::dtype<S>, get(), stream));
    }
    template <Output R>
    void alltoall(R&& values, void* stream = nullptr) {
        check(comm_alltoall_in_place(data(values), per_peer(values), detail::dtype<R>, get(), stream));
    }

    template <Input S, OutputFor<S> R>
    void allgatherv(S&& send, R&& receive, const Parts& parts, void* stream = nullptr) {
        const detail::Arrays in = arrays("allgatherv", "receive", receive, parts, detail::width<S>);
        expect("allgatherv", "send", send, own(parts));
        check(comm_allgatherv(data(send), data(receive), in.counts(), in.offsets(), detail::dtype<S>, get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void reduce_scatterv(S&& send, const Parts& parts, R&& receive, detail::OpFor<S> op = COMM_SUM,
                         void* stream = nullptr) {
        const detail::Arrays out = arrays("reduce_scatterv", "send", send, parts, 1);
        expect("reduce_scatterv", "receive", receive, own(parts));
        op.run(comm_reduce_scatterv, comm_reduce_scatterv_custom, [&](auto call, auto... how) {
            return call(data(send), out.counts(), out.offsets(), data(receive), how..., get(), stream);
        });
    }
    template <Input S, OutputFor<S> R>
    void alltoallv(S&& send, const Parts& sent, R&& receive, const Parts& received, void* stream = nullptr) {
        const detail::Arrays out = arrays("alltoallv", "send", send, sent, detail::width<S>);
        const detail::Arrays in = arrays("alltoallv", "receive", receive, received, detail::width<S>);
        check(comm_alltoallv(data(send), out.counts(), out.offsets(), data(receive), in.counts(), in.offsets(),
                             detail::dtype<S>, get(), stream));
    }
    // In these two, only the root's `parts` are used.
    template <Input S, OutputFor<S> R>
    void gatherv(S&& send, R&& receive, const Parts& parts, int root, void* stream = nullptr) {
        const detail::Arrays in =
            rank() == root ? arrays("gatherv", "receive", receive, parts, detail::width<S>) : detail::Arrays({}, 1);
        check(comm_gatherv(data(send), units(send), data(receive), in.counts(), in.offsets(), detail::dtype<S>, root,
                           get(), stream));
    }
    template <Input S, OutputFor<S> R>
    void scatterv(S&& send, const Parts& parts, R&& receive, int root, void* stream = nullptr) {
        const detail::Arrays out =
            rank() == root ? arrays("scatterv", "send", send, parts, detail::width<S>) : detail::Arrays({}, 1);
        check(comm_scatterv(data(send), out.counts(), out.offsets(), data(receive), units(receive), detail::dtype<S>,
                            root, get(), stream));
    }

    template <Input S, OutputFor<S> R>
    void allreduce_weighted(S&& send, R&& receive, const detail::Value<S>& weight, void* stream = nullptr) {
        expect("allreduce", "receive", receive, length(send));
        check(comm_allreduce_weighted(data(send), data(receive), length(send), detail::number<S>, &weight, get(),
                                      stream));
    }
    template <Input S, OutputFor<S> R>
    void reduce_weighted(S&& send, R&& receive, const detail::Value<S>& weight, int root, void* stream = nullptr) {
        if (rank() == root) expect("reduce", "receive", receive, length(send));
        check(comm_reduce_weighted(data(send), data(receive), length(send), detail::number<S>, &weight, root, get(),
                                   stream));
    }
    template <Input S, OutputFor<S> R>
    void reduce_scatter_weighted(S&& send, R&& receive, const detail::Value<S>& weight, void* stream = nullptr) {
        expect("reduce_scatter", "send", send, length(receive) * ranks());
        check(comm_reduce_scatter_weighted(data(send), data(receive), length(receive), detail::number<S>, &weight,
                                           get(), stream));
    }

    template <Input S>
    void send(S&& values, int peer, int tag = 0, void* stream = nullptr) {
        check(comm_send(data(values), units(values), detail::dtype<S>, peer, tag, get(), stream));
    }
    template <Output R>
    void recv(R&& values, int peer, int tag = 0, void* stream = nullptr) {
        check(comm_recv(data(values), units(values), detail::dtype<R>, peer, tag, get(), stream));
    }
    // As comm_recv_with. A Request's destructor waits, so detach that of a standing receive that may never match.
    template <Output R>
    void recv_with(R&& values, int source, int tag, unsigned flags, comm_received_t* received = nullptr) {
        check(comm_recv_with(data(values), units(values), detail::dtype<R>, source, tag, flags, received, get(),
                             nullptr));
    }

    // The even calls again, for pointers and a count as in <comm/comm.h>. For the others, make a std::span.
    template <Pointer S, Pointer R>
    void allreduce(S&& send, R&& receive, std::size_t count, detail::OpAt<S> op = COMM_SUM, void* stream = nullptr) {
        allreduce(std::span(send, count), std::span(receive, count), op, stream);
    }
    template <Pointer P>
    void allreduce(P&& values, std::size_t count, detail::OpAt<P> op = COMM_SUM, void* stream = nullptr) {
        allreduce(std::span(values, count), op, stream);
    }
    template <Pointer S, Pointer R>
    void reduce(S&& send, R&& receive, std::size_t count, detail::OpAt<S> op, int root, void* stream = nullptr) {
        reduce(std::span(send, count), std::span(receive, rank() == root ? count : 0), op, root, stream);
    }
    template <Pointer S, Pointer R>
    void reduce_scatter(S&& send, R&& receive, std::size_t count, detail::OpAt<S> op = COMM_SUM,
                        void* stream = nullptr) {
        reduce_scatter(std::span(send, count * ranks()), std::span(receive, count), op, stream);
    }
    template <Pointer S, Pointer R>
    void scan(S&& send, R&& receive, std::size_t count, detail::OpAt<S> op = COMM_SUM, void* stream = nullptr) {
        scan(std::span(send, count), std::span(receive, count), op, stream);
    }
    template <Pointer P>
    void scan(P&& values, std::size_t count, detail::OpAt<P> op = COMM_SUM, void* stream = nullptr) {
        scan(std::span(values, count), op, stream);
    }
    template <Pointer S, Pointer R>
    void exscan(S&& send, R&& receive, std::size_t count, detail::OpAt<S> op = COMM_SUM, void* stream = nullptr) {
        exscan(std::span(send, count), std::span(receive, rank() > 0 ? count : 0), op, stream);
    }
    template <Pointer P>
    void exscan(P&& values, std::size_t count, detail::OpAt<P> op = COMM_SUM, void* stream = nullptr) {
        exscan(std::span(values, count), op, stream);
    }
    template <Pointer S, Pointer R>
    void broadcast(S&& send, R&& receive, std::size_t count, int root, void* stream = nullptr) {
        broadcast(std::span(send, rank() == root ? count : 0), std::span(receive, count), root, stream);
    }
    template <Pointer P>
    void broadcast(P&& values, std::size_t count, int root, void* stream = nullptr) {
        broadcast(std::span(values, count), root, stream);
    }
    template <Pointer S, Pointer R>
    void gather(S&& send, R&& receive, std::size_t count, int root, void* stream = nullptr) {
        gather(std::span(send, count), std::span(receive, rank() == root ? count * ranks() : 0), root, stream);
    }
    template <Pointer S, Pointer R>
    void scatter(S&& send, R&& receive, std::size_t count, int root, void* stream = nullptr) {
        scatter(std::span(send, rank() == root ? count * ranks() : 0), std::span(receive, count), root, stream);
    }
    template <Pointer S, Pointer R>
    void allgather(S&& send, R&& receive, std::size_t count, void* stream = nullptr) {
        allgather(std::span(send, count), std::span(receive, count * ranks()), stream);
    }
    template <Pointer S, Pointer R>
    void alltoall(S&& send, R&& receive, std::size_t count, void* stream = nullptr) {
        alltoall(std::span(send, count * ranks()), std::span(receive, count * ranks()), stream);
    }
    template <Pointer P>
    void alltoall(P&& values, std::size_t count, void* stream = nullptr) {
        alltoall(std::span(values, count * ranks()), stream);
    }
    template <Pointer S, Pointer R>
    void allreduce_weighted(S&& send, R&& receive, std::size_t count, const detail::ValueAt<S>& weight,
                            void* stream = nullptr) {
        allreduce_weighted(std::span(send, count), std::span(receive, count), weight, stream);
    }
    template <Pointer S, Pointer R>
    void reduce_weighted(S&& send, R&& receive, std::size_t count, const detail::ValueAt<S>& weight, int root,
                         void* stream = nullptr) {
        reduce_weighted(std::span(send, count), std::span(receive, rank() == root ? count : 0), weight, root, stream);
    }
    template <Pointer S, Pointer R>
    void reduce_scatter_weighted(S&& send, R&& receive, std::size_t count, const detail::ValueAt<S>& weight,
                                 void* stream = nullptr) {
        reduce_scatter_weighted(std::span(send, count * ranks()), std::span(receive, count), weight, stream);
    }
    template <Pointer P>
    void send(P&& values, std::size_t count, int peer, int tag = 0, void* stream = nullptr) {
        send(std::span(values, count), peer, tag, stream);
    }
    template <Pointer P>
    void recv(P&& values, std::size_t count, int peer, int tag = 0, void* stream = nullptr) {
        recv(std::span(values, count), peer, tag, stream);
    }
    template <Pointer P>
    void recv_with(P&& values, std::size_t count, int source, int tag, unsigned flags,
                   comm_received_t* received = nullptr) {
        recv_with(std::span(values, count), source, tag, flags, received);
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
    template <class R>
    static typename detail::Elements<R&>::pointer data(R& buffer) {
        return detail::elements(buffer).data();
    }
    static std::size_t length(auto& buffer) { return detail::elements(buffer).size(); }
    // In elements of the dtype that it travels as.
    template <class R>
    static std::size_t units(R& buffer) {
        return length(buffer) * detail::width<R&>;
    }
    std::size_t per_peer(auto& send) {
        if (length(send) % ranks() != 0) refuse("alltoall: the size of send is no multiple of the number of ranks");
        return units(send) / ranks();
    }
    [[nodiscard]] std::size_t own(const Parts& parts) const { return parts.counts[static_cast<std::size_t>(rank())]; }
    [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(size()); }

    // A refused collective must still take its place in the sequence, or peers that went ahead with it would pair it
    // with this rank's next one. So the library is given a call that it refuses too.
    [[noreturn]] void refuse(const std::string& why) {
        comm_allreduce(nullptr, nullptr, std::numeric_limits<std::size_t>::max(), COMM_UINT8, COMM_SUM, get(), nullptr);
        throw Error(COMM_ERR_ARGUMENT, why);
    }
    void expect(const char* call, const char* name, auto& range, std::size_t needed) {
        if (length(range) == needed) return;
        refuse(std::string(call) + ": " + name + " has " + std::to_string(length(range)) + " elements and needs " +
               std::to_string(needed));
    }
    detail::Arrays arrays(const char* call, const char* name, auto& buffer, const Parts& parts, std::size_t width) {
        const std::size_t elements = length(buffer);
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
        return {parts, width};
    }

    std::unique_ptr<comm_communicator, detail::Releaser<comm_destroy>> handle_;
};
// NOLINTEND(readability-make-member-function-const)

}  // namespace comm::inline v1
