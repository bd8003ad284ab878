#pragma once

#include <functional>
#include <utility>

namespace comm {

// Changes in the child of each fork, which tells inherited objects from the process's own.
unsigned fork_generation();

// Owns a file descriptor. A forked child closes them all, so that it cannot hide its parent's death from peers.
class Descriptor {
public:
    Descriptor() = default;
    Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)), generation_(other.generation_) {}
    Descriptor& operator=(Descriptor other) noexcept {
        std::swap(fd_, other.fd_);
        std::swap(generation_, other.generation_);
        return *this;
    }
    ~Descriptor();

    // Calls `open` where no fork can come between it and the bookkeeping, so `open` must not block.
    // If it returns -1 the result is empty, and errno is as `open` left it.
    static Descriptor from(const std::function<int()>& open);

    [[nodiscard]] int get() const { return fd_; }
    // False in a forked child too, where the number may name another file by now.
    explicit operator bool() const { return fd_ >= 0 && generation_ == fork_generation(); }

private:
    int fd_ = -1;
    unsigned generation_ = 0;
};

// Ends another thread's poll.
class Doorbell {
public:
    Doorbell();

    void ring() const;
    void clear() const;
    [[nodiscard]] int descriptor() const { return event_.get(); }

private:
    Descriptor event_;
};

}  // namespace comm
