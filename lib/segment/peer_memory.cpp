#include "lib/segment/peer_memory.hpp"

#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

namespace comm::segment {
namespace {

iovec remote_bytes(uint64_t address, size_t bytes) { return {reinterpret_cast<void*>(address), bytes}; }

// Returns 0 or an errno. The key comes along, since the peer's process id may name another process here: if it is of
// another namespace, or has died.
int read_from(const RingAddress& peer, MutableBytes to, uint64_t address) {
    uint64_t key = 0;
    const std::array local{iovec{&key, sizeof key}, iovec{to.data(), to.size()}};
    const std::array remote{remote_bytes(peer.key_at, sizeof key), remote_bytes(address, to.size())};
    const ssize_t bytes = process_vm_readv(peer.pid, local.data(), local.size(), remote.data(), remote.size(), 0);
    if (bytes < 0) return errno;
    if (key != peer.inbox.key) return ESRCH;
    return static_cast<size_t>(bytes) == sizeof key + to.size() ? 0 : EFAULT;
}

}  // namespace

bool PeerMemory::tell(const Ring::Peer& peer, Notice::Kind kind, uint64_t id, const Descriptor& file) {
    const bool sent = ring_.inbox().send(peer.address.inbox, kind, id, file);
    peer.view.page->has_notices = true;
    return sent;
}

bool PeerMemory::share(Region& region, std::span<const int> readers) {
    if (!region.file()) return false;
    const std::span<const Ring::Peer> peers = ring_.peers();
    const auto [entry, is_new] = shared_.try_emplace(region.id(), region.weak_from_this());
    std::vector<bool>& told = entry->second.told;
    told.resize(peers.size());
    if (is_new) withdraw_freed_regions();
    return std::ranges::all_of(readers, [&](int rank) {
        const auto index = static_cast<size_t>(&ring_.peer(rank) - peers.data());
        if (!told[index]) told[index] = tell(peers[index], Notice::Kind::map, region.id(), region.file());
        return static_cast<bool>(told[index]);
    });
}

void PeerMemory::withdraw_freed_regions() {
    for (auto entry = shared_.begin(); entry != shared_.end();) {
        auto& [region, told] = entry->second;
        while (region.expired() && !told.empty() &&
               (!told.back() || tell(ring_.peers()[told.size() - 1], Notice::Kind::unmap, entry->first)))
            told.pop_back();
        entry = told.empty() ? shared_.erase(entry) : std::next(entry);
    }
}

void PeerMemory::take_notices() {
    std::atomic<bool>& has_notices = ring_.page().has_notices;
    if (has_notices.load(std::memory_order_relaxed) && has_notices.exchange(false)) ring_.inbox().drain();
}

void PeerMemory::probe() {
    std::atomic<Permission>& permission = ring_.page().kernel_copies;
    if (permission != Permission::untried) return;
    const auto readable = [](const Ring::Peer& peer) { return read_from(peer.address, {}, 0) == 0; };
    permission = std::ranges::all_of(ring_.peers(), readable) ? Permission::granted : Permission::refused;
}

// A process that has since changed its user may no longer be read, and the kernel never copies from a device's memory.
bool PeerMemory::may_be_copied(Bytes bytes) {
    const std::span<const Ring::Peer> peers = ring_.peers();
    while (permitted_ < peers.size() && peers[permitted_].view.page->kernel_copies == Permission::granted) ++permitted_;
    if (permitted_ < peers.size() || prctl(PR_GET_DUMPABLE) != 1) return false;
    std::byte first{};
    const iovec local{&first, 1};
    const iovec remote = remote_bytes(reinterpret_cast<uintptr_t>(bytes.data()), 1);
    return process_vm_readv(ring_.address().pid, &local, 1, &remote, 1, 0) == 1;
}

void PeerMemory::copy(MutableBytes to, const Ring::Peer& from, uint64_t address) {
    const int code = read_from(from.address, to, address);
    if (code == 0) return;
    from.verify();
    if (code == ESRCH) throw Error(COMM_ERR_PEER_LOST, "its process has ended");
    throw system_error("copy from its memory (COMM_SHM_SINGLE_COPY=0 avoids that)", code);
}

}  // namespace comm::segment
