#pragma once

#include "lib/communicator/communicator.hpp"

namespace comm {

// The calls of one group, on any communicators, which will begin together.
class Batch {
public:
    Batch() = default;
    Batch(Communicator& communicator, Call call) { add(communicator, std::move(call)); }
    void add(Communicator& communicator, Call call);

    [[nodiscard]] const std::shared_ptr<Request>& request() const { return request_; }
    [[nodiscard]] bool uses(const Communicator& communicator) const {
        return std::ranges::find(parts_, &communicator, &Part::communicator) != parts_.end();
    }

    // With `patience`, this thread drives the last communicator, and progress threads any others.
    std::shared_ptr<Request> begin(std::optional<Duration> patience) &&;
    // Begins the calls, and returns when those on streams are queued and the others are done.
    void run() &&;

private:
    struct Part {
        Communicator* communicator;
        std::vector<Task*> tasks;
        bool on_stream = false;  // any of them
    };

    void begin_on_streams() noexcept;

    std::shared_ptr<Request> request_ = std::make_shared<Request>();
    std::vector<Part> parts_;
    bool on_stream_ = false;
    bool needs_host_ = false;
    std::optional<Error> failure_;  // to queue a kernel
};

}  // namespace comm
