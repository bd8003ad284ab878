#pragma once

#include <memory>
#include <string>

#include "tests/conformance/call.hpp"

namespace conformance {

// One rank's part in one call: its buffers, between guard bytes, and what they must hold afterwards.
class Trial {
public:
    Trial(const Call& call, comm_t comm);

    // Makes the call, which blocks unless a group is open.
    [[nodiscard]] comm_status_t submit(void* stream = nullptr) const;
    // A barrier has no stream, and nor has a reduction by the caller's function.
    [[nodiscard]] bool takes_stream() const { return call_.kind != Kind::barrier && !call_.function; }
    // Once the call is done: empty, or what is wrong with its result, its input or the bytes around them.
    [[nodiscard]] std::string faults() const;
    // Fails the test if there are any.
    void verify() const;
    [[nodiscard]] reference::Bytes input() const { return input_.contents(); }
    [[nodiscard]] reference::Bytes output() const { return output_.contents(); }

private:
    struct Area {
        std::shared_ptr<Buffer> buffer;
        size_t start = 0;
        size_t bytes = 0;

        [[nodiscard]] std::byte* address() const { return bytes == 0 ? nullptr : buffer->address() + start; }
        [[nodiscard]] reference::Bytes contents() const;
    };

    [[nodiscard]] Area allocate_area(size_t count, std::mt19937_64& random) const;
    [[nodiscard]] comm_status_t submit_with_function() const;
    [[nodiscard]] reference::Bytes reduced() const;
    [[nodiscard]] std::string output_faults() const;

    Call call_;
    comm_t comm_;
    int rank_;
    int size_;
    size_t element_;
    Layout layout_;
    std::shared_ptr<const reference::Function> function_;  // which stays where it is if the trial moves
    std::vector<reference::Bytes> inputs_;
    Area whole_;  // of a call in place
    Area input_;
    Area output_;
};

}  // namespace conformance
