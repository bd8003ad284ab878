#include "lib/transport/rdma/registration_cache.hpp"

namespace comm::rdma {

RegistrationCache::~RegistrationCache() {
    for (const auto& weak : made_) {
        if (const auto registration = weak.lock()) {
            registration->regions.clear();
            registration->devices.clear();
        }
    }
}

const Registration& RegistrationCache::attempt(Region& region) {
    return *static_cast<const Registration*>(region.attachment(identity_.get(), [&] { return make(region); }).get());
}

const Registration* RegistrationCache::find(Region& region) {
    const Registration& registration = attempt(region);
    return registration.regions.empty() ? nullptr : &registration;
}

const Registration& RegistrationCache::require(Region& region) {
    const Registration& registration = attempt(region);
    if (registration.regions.empty()) throw Error(COMM_ERR_UNSUPPORTED, "{}", registration.failure);
    return registration;
}

std::shared_ptr<Registration> RegistrationCache::make(const Region& region) {
    auto registration = std::make_shared<Registration>();
    registration->owner = identity_;
    registration->on_gpu = region.on_gpu() != nullptr;
    try {
        for (const Port& port : ports_) {
            registration->devices.push_back(port.device);
            registration->regions.push_back(registration->on_gpu ? port.device->pin_on_gpu(region)
                                                                 : port.device->pin(region.bytes(), Rights::target));
        }
    } catch (const Error& error) {
        registration->regions.clear();
        registration->failure = error.what();
        // Many sound machines have no GPUDirect.
        (*log_)(registration->on_gpu ? LogLevel::info : LogLevel::warn, "{}; copying that buffer through frames",
                error.what());
    }
    const std::scoped_lock lock(mutex_);
    std::erase_if(made_, [](const auto& weak) { return weak.expired(); });
    made_.push_back(registration);
    return registration;
}

}  // namespace comm::rdma
