#pragma once

#include <array>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "adapters/nccl/errors.hpp"
#include "adapters/nccl/settings.hpp"
#include "adapters/nccl/task_runner.hpp"

namespace comm::nccl {

// What ncclRedOpCreatePreMulSum was given.
struct Weight {
    int datatype;
    const void* address;  // null if the scalar is `value`
    std::array<std::byte, 8> value;
};

// Keeps a comm_t from being freed, as a watchdog's ncclCommAbort may want to do at any time.
using Hold = std::shared_ptr<comm_communicator>;

using Owned = std::unique_ptr<comm_communicator, decltype(&comm_destroy)>;

using Cancellation = std::unique_ptr<comm_cancellation, decltype(&comm_cancellation_free)>;
[[nodiscard]] Cancellation make_cancellation();

// What an ncclComm_t points to. It exists before its comm_t if it is made in a group, and after it once finalized.
class Communicator {
public:
    Communicator(int rank, int size, int device, bool blocking);
    Communicator(const Communicator&) = delete;
    Communicator& operator=(const Communicator&) = delete;
    // As ncclCommAbort, unless it is closed.
    ~Communicator();

    // In a forked child, where its lock and holds are as the parent's threads left them. It must not be destroyed
    // there, and all but the queries of fixed facts throw.
    [[nodiscard]] bool inherited() const;

    // Meets the other ranks and opens, unless `stop` ends the wait.
    void init(const comm_unique_id_t& id, const Options& options);
    void open(Owned comm);
    // Throws unless it is open.
    [[nodiscard]] Hold hold();
    // Throws also if it takes no calls just now.
    [[nodiscard]] Hold hold_for_call();
    // For ncclCommGetAsyncError: success or in progress, or it throws.
    [[nodiscard]] Result state();
    [[nodiscard]] TaskRunner& tasks();
    // Replaces the id that ncclCommGetUniqueId has made for the next grow, and returns the earlier one.
    std::optional<comm_unique_id_t> exchange_grow_id(const std::optional<comm_unique_id_t>& id);

    // Ends its tasks and its calls in flight, and takes no more calls. That fails no call which this rank has finished.
    void stop();
    [[nodiscard]] bool stopped();
    // These two throw if either has come before, except that it may be finalized twice. The first stops it.
    void revoke();
    void begin_finalize();
    // What the excluded ranks do to it is no longer its error, until it is used for a call again.
    void note_shrunk();
    // Throws if it is so already.
    void set_suspended(bool suspended);
    [[nodiscard]] bool suspended();
    // Waits for its calls in flight, in a way that `stop` can end.
    void flush();
    // Waits for all holds and calls in flight, and frees the comm_t.
    comm_status_t close();

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return size_; }
    [[nodiscard]] int device() const { return device_; }
    [[nodiscard]] bool blocking() const { return blocking_; }

    int add_operation(const Weight& weight);
    [[nodiscard]] Weight operation(int op);
    void remove_operation(int op);

    // Returns a handle.
    void* add_registration(void* buffer, size_t bytes);
    void remove_registration(void* handle);

private:
    enum class Ending : uint8_t { none, revoked, finalized };

    [[nodiscard]] std::unique_lock<std::mutex> lock();
    [[nodiscard]] Hold hold_if_open();
    void interrupt() noexcept;

    int rank_;
    int size_;
    int device_;
    bool blocking_;
    unsigned generation_;
    Cancellation cancellation_;  // of its init

    std::mutex mutex_;
    Hold comm_;
    std::future<comm_t> unheld_;
    Ending ending_ = Ending::none;
    bool stopped_ = false;
    bool shrunk_ = false;
    bool suspended_ = false;
    std::optional<comm_unique_id_t> grow_id_;
    std::map<int, Weight> operations_;
    int last_operation_ = 0;
    // The buffers to deregister, with null for one that needs none. A handle is where that is kept.
    std::map<void*, std::unique_ptr<void*>> registrations_;
    TaskRunner tasks_;
};

}  // namespace comm::nccl
