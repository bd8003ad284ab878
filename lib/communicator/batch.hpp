#pragma once

#include "lib/communicator/communicator.hpp"

namespace comm {

// The calls of one group, on any communicators, which begin together. They may begin any number of times.
class Batch {
public:
    struct Entry {
        Communicator* communicator;
        std::shared_ptr<Call> call;
    };

    explicit Batch(std::span<const Entry> entries);

    // Both arm `request`, which must be new. Calls on streams that are being captured go into their graphs, and the
    // request does not wait for those. If they run out of memory, nothing has begun.
    // With `patience`, this thread drives the last communicator, and progress threads any others.
    void begin(Request& request, std::optional<Duration> patience) const;
    // Returns when the calls on streams are queued and the others are done.
    void run(Request& request) const;

private:
    // The calls on one communicator.
    struct Part {
        Communicator* communicator;
        size_t first = 0;
        size_t size = 0;
        bool on_stream = false;  // any of them

        [[nodiscard]] std::span<Task* const> among(std::span<Task* const> tasks) const {
            return tasks.subspan(first, size);
        }
    };

    // Returns the other calls, or nothing if none was captured.
    [[nodiscard]] std::optional<Batch> capture(Request& request) const;
    void add_to_graph() const;
    void run_now(Request& request) const;
    [[nodiscard]] std::span<const std::shared_ptr<const Call>> calls_of(const Part& part) const {
        return std::span(calls_).subspan(part.first, part.size);
    }
    // With `reports`, a failure to queue a kernel is for the caller, rather than for those who wait for the request.
    void submit(Request& request, std::optional<Duration> patience, bool reports) const;
    [[nodiscard]] std::optional<Error> submit_on_streams(std::span<Task* const> tasks, bool reports) const noexcept;

    std::vector<std::shared_ptr<const Call>> calls_;  // part by part
    std::vector<Part> parts_;
    bool on_stream_ = false;
    bool needs_host_ = false;
};

}  // namespace comm
