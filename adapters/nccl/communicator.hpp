#pragma once

#include <array>
#include <future>
#include <map>
#include <memory>
#include <mutex>

#include "adapters/nccl/errors.hpp"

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

// What an ncclComm_t points to. It exists before its comm_t if it is made in a group, and after it once finalized.
class Communicator {
public:
    Communicator(int rank, int size, int device);
    Communicator(const Communicator&) = delete;
    Communicator& operator=(const Communicator&) = delete;
    ~Communicator();

    // In a forked child, where its lock and holds are as the parent's threads left them. It must not be destroyed
    // there, and all but the queries of fixed facts throw.
    [[nodiscard]] bool inherited() const;

    void open(Owned comm);
    // Throws unless it is open.
    [[nodiscard]] Hold hold();
    void check_health();
    void abort();
    // Waits for all holds and calls in flight, and frees the comm_t.
    comm_status_t close();

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return size_; }
    [[nodiscard]] int device() const { return device_; }

    int add_operation(const Weight& weight);
    [[nodiscard]] Weight operation(int op);
    void remove_operation(int op);

    // Returns a handle.
    void* add_registration(void* buffer, size_t bytes);
    void remove_registration(void* handle);

private:
    [[nodiscard]] std::unique_lock<std::mutex> lock();
    [[nodiscard]] Hold hold_if_open();

    int rank_;
    int size_;
    int device_;
    unsigned generation_;

    std::mutex mutex_;
    Hold comm_;
    std::future<comm_t> unheld_;
    std::map<int, Weight> operations_;
    int last_operation_ = 0;
    // The buffers to deregister, with null for one that needs none. A handle is where that is kept.
    std::map<void*, std::unique_ptr<void*>> registrations_;
};

}  // namespace comm::nccl
