#include "lib/gpu/status_page.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace comm::gpu {
namespace {

// It takes the place of a ring's slots.
static_assert(sizeof(StatusPage::Status) <= sizeof(segment::Page::slots));

StatusPage::Status* status_in(segment::Page& page) { return reinterpret_cast<StatusPage::Status*>(&page.slots); }

// 0 if it is unknown.
uint64_t own_pid_namespace() {
    struct stat status{};
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

}  // namespace

StatusPage::StatusPage(std::shared_ptr<segment::Segment> segment)
    : segment_(std::move(segment)),
      lease_(segment_ ? segment_->lease_page() : segment::Segment::Leases()),
      private_(segment_ ? nullptr : std::make_unique<Status>()),
      own_(segment_ ? new (status_in(segment_->file().page_at(lease_.front().offset))) Status{} : private_.get()) {}

// A peer may yet need the status of this rank's last call, so the page is kept until all have left.
StatusPage::~StatusPage() {
    leave();
    if (segment_) segment_->give_back(lease_);
}

StatusPage::Address StatusPage::address() const {
    if (!segment_) return {};
    return {lease_.front().offset, lease_.front().base, own_pid_namespace(), getpid()};
}

void StatusPage::connect(uint32_t place, const Address& peer) {
    peers_[place] = {peer, {&segment_->file().page_at(peer.page), peer.base}};
    std::vector<segment::PageView> views;
    views.reserve(peers_.size());
    for (const auto& [its_place, one] : peers_) views.push_back(one.view);
    lease_.front().readers = std::make_shared<const std::vector<segment::PageView>>(std::move(views));
    lease_.front().until = 1;
}

const StatusPage::Status& StatusPage::of(uint32_t place) const {
    const auto found = peers_.find(place);
    return found == peers_.end() ? *own_ : *status_in(*found->second.view.page);
}

void StatusPage::leave() noexcept {
    if (!segment_) return;
    const segment::Segment::Lease& lease = lease_.front();
    segment_->file().page_at(lease.offset).passed.store(lease.base + segment::base_step, std::memory_order_release);
}

bool StatusPage::all_peers_have_left() const {
    const uint64_t pid_namespace = own_pid_namespace();
    return std::ranges::all_of(peers_, [&](const auto& entry) {
        const auto& [address, view] = entry.second;
        if (view.passed() > 0) return true;
        return pid_namespace != 0 && address.pid_namespace == pid_namespace &&
               kill(static_cast<pid_t>(address.pid), 0) != 0 && errno == ESRCH;
    });
}

}  // namespace comm::gpu
