#include "lib/memory/region.hpp"

#include <fcntl.h>

namespace comm {

Region::Region(size_t bytes)
    : file_(make_memory_file("libcomm-pool", bytes)),
      mapping_(file_, Mapping::Access::write),
      bytes_(mapping_.bytes()) {
    prefer_huge_pages(mapping_.bytes());
}

Region::Region(MutableBytes bytes, std::optional<GpuMemory> gpu) : bytes_(bytes), gpu_(std::move(gpu)) {}

// A transport asks for the right to write only where it receives.
std::shared_ptr<Region> Region::for_one_call(Bytes bytes) {
    auto region = std::make_shared<Region>(MutableBytes(const_cast<std::byte*>(bytes.data()), bytes.size()));
    region->transient_ = true;
    return region;
}

Region::~Region() {
    if (inherited()) std::construct_at(&attachments_);  // forgets them, untouched
    attachments_.clear();
    // Peers may keep their mappings for a while, which must not keep the pages.
    if (file_) fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(bytes_.size()));
}

std::shared_ptr<void> Region::attachment(const std::shared_ptr<const void>& owner,
                                         const std::function<std::shared_ptr<void>()>& make) {
    const std::scoped_lock lock(mutex_);
    if (const auto known = attachments_.find(owner); known != attachments_.end()) return known->second;
    std::erase_if(attachments_, [](const auto& entry) { return entry.first.expired(); });
    return attachments_.emplace(owner, make()).first->second;
}

}  // namespace comm
