#include "lib/base/descriptor.hpp"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "lib/base/error.hpp"

namespace comm {
namespace {

// Process-wide, as descriptors and fork are. Never destroyed, since threads may outlive static destructors.
struct Owned {
    std::mutex mutex;
    std::vector<bool> descriptors;
    std::atomic<unsigned> generation{0};
};

Owned& owned();

void close_in_child() {
    Owned& all = owned();
    for (size_t fd = 0; fd < all.descriptors.size(); ++fd) {
        if (all.descriptors[fd]) close(static_cast<int>(fd));
    }
    all.descriptors.clear();
    ++all.generation;
    all.mutex.unlock();
}

Owned& owned() {
    static Owned* const all = [] {
        pthread_atfork([] { owned().mutex.lock(); }, [] { owned().mutex.unlock(); }, close_in_child);
        return new Owned;
    }();
    return *all;
}

// The soft limit is low for the sake of programs that use select, so it is raised only when it is about to get in the
// way.
void make_room_beyond(int fd) {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    if (limit.rlim_cur == limit.rlim_max || static_cast<rlim_t>(fd) < limit.rlim_cur / 2) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

unsigned fork_generation() { return owned().generation.load(std::memory_order_relaxed); }

Descriptor Descriptor::from(const std::function<int()>& open) {
    Owned& all = owned();
    Descriptor result;
    const std::scoped_lock lock(all.mutex);
    const int fd = open();
    if (fd < 0) return result;
    make_room_beyond(fd);
    const auto index = static_cast<size_t>(fd);
    if (index >= all.descriptors.size() && !if_memory_allows([&] { all.descriptors.resize(index + 1); })) {
        close(fd);
        throw std::bad_alloc();
    }
    all.descriptors[index] = true;
    result.fd_ = fd;
    result.generation_ = all.generation;
    return result;
}

Descriptor::~Descriptor() {
    if (!*this) return;
    const int caller_errno = errno;
    const std::scoped_lock lock(owned().mutex);
    owned().descriptors[static_cast<size_t>(fd_)] = false;
    close(fd_);
    errno = caller_errno;
}

Doorbell::Doorbell() : event_(Descriptor::from([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
    if (!event_) throw system_error("make an eventfd");
}

void Doorbell::ring() const { eventfd_write(event_.get(), 1); }

void Doorbell::clear() const {
    eventfd_t rings = 0;
    eventfd_read(event_.get(), &rings);
}

}  // namespace comm
