#include "lib/segment/inbox.hpp"

#include <sys/socket.h>

namespace comm::segment {
namespace {

// More than a socket usually holds. A stranger that keeps sending must not hold up the reader.
constexpr int most_notices_at_once = 1024;

}  // namespace

using Kind = Notice::Kind;

Descriptor Inbox::take_file() {
    const std::scoped_lock lock(mutex_);
    drain_locked();
    if (!file_) throw last_failure_.value_or(Error(COMM_ERR_SYSTEM, "the host's first rank did not hand it over"));
    return std::move(file_);
}

Inbox::Address Inbox::open() {
    const Address address{own_.name, random_number()};
    const std::scoped_lock lock(mutex_);
    regions_.try_emplace(address.key);
    return address;
}

void Inbox::close(const Address& address) noexcept {
    const std::scoped_lock lock(mutex_);
    regions_.erase(address.key);
}

std::shared_ptr<const Mapping> Inbox::region(const Address& address, uint64_t id) {
    const std::scoped_lock lock(mutex_);
    const Regions& regions = regions_.at(address.key);
    if (!regions.contains(id)) drain_locked();
    if (const auto found = regions.find(id); found != regions.end()) return found->second;
    throw last_failure_.value_or(Error(COMM_ERR_SYSTEM, "it named memory that it has not shared"));
}

void Inbox::drain() {
    const std::scoped_lock lock(mutex_);
    drain_locked();
}

// A notice may be another communicator's, so its failure is kept for whoever comes to miss it.
void Inbox::drain_locked() {
    for (int count = 0; count < most_notices_at_once; ++count) {
        try {
            std::optional<Received> received = receive_notice(own_.socket);
            if (!received) return;
            file_away(*received);
        } catch (const Error& error) {
            if (error.status() != COMM_ERR_PEER_LOST) last_failure_ = error;  // that one is a stranger's datagram
        } catch (...) {
            last_failure_ = current_error();
        }
    }
}

void Inbox::file_away(Received& received) {
    const auto [kind, id, key] = received.notice;
    if (kind == Kind::hello && key == key_) file_ = std::move(received.file);
    const auto regions = regions_.find(key);
    if (regions == regions_.end()) return;
    if (kind == Kind::map) regions->second.emplace(id, std::make_shared<Mapping>(received.file, Mapping::Access::read));
    if (kind == Kind::unmap) regions->second.erase(id);
}

bool Inbox::send(const Address& to, Kind kind, uint64_t region, const Descriptor& file) const {
    return send_datagram(own_.socket, to.name, {kind, region, to.key}, file);
}

void Inbox::lend(Doorbells& to) {
    const std::scoped_lock lock(mutex_);
    if (free_doorbells_.empty()) free_doorbells_.emplace_back();
    to.splice(to.end(), free_doorbells_, free_doorbells_.begin());
}

void Inbox::take_back(Doorbells& from) noexcept {
    for (int count = 0; count < most_notices_at_once && recv(from.front().socket.get(), nullptr, 0, 0) >= 0;) ++count;
    const std::scoped_lock lock(mutex_);
    free_doorbells_.splice(free_doorbells_.begin(), from);
}

// A doorbell that is full or gone needs no ringing.
void Inbox::ring(uint64_t doorbell) const noexcept {
    try {
        static_cast<void>(send({doorbell, 0}, Kind::wake));
    } catch (...) {  // NOLINT(bugprone-empty-catch): the sleeper also looks once a second
    }
}

}  // namespace comm::segment
