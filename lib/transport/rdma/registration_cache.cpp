#include "lib/transport/rdma/registration_cache.hpp"

namespace comm::rdma {

Pins::~Pins() {
    for (const auto& weak : made_) {
        if (const auto pin = weak.lock()) {
            pin->registrations.clear();
            pin->devices.clear();
        }
    }
}

const Pin& Pins::attempt(Region& region) {
    return *static_cast<const Pin*>(region.attachment(identity_.get(), [&] { return make(region); }).get());
}

const Pin* Pins::find(Region& region) {
    const Pin& pin = attempt(region);
    return pin.registrations.empty() ? nullptr : &pin;
}

const Pin& Pins::require(Region& region) {
    const Pin& pin = attempt(region);
    if (pin.registrations.empty()) throw Error(COMM_ERR_UNSUPPORTED, "{}", pin.failure);
    return pin;
}

std::shared_ptr<Pin> Pins::make(const Region& region) {
    auto pin = std::make_shared<Pin>();
    pin->owner = identity_;
    pin->on_gpu = region.on_gpu() != nullptr;
    try {
        for (const Port& port : ports_) {
            pin->devices.push_back(port.device);
            pin->registrations.push_back(pin->on_gpu ? port.device->pin_on_gpu(region)
                                                     : port.device->pin(region.bytes(), Rights::target));
        }
    } catch (const Error& error) {
        pin->registrations.clear();
        pin->failure = error.what();
        // Many sound machines have no GPUDirect.
        (*log_)(pin->on_gpu ? LogLevel::info : LogLevel::warn, "{}; copying that buffer through frames", error.what());
    }
    const std::scoped_lock lock(mutex_);
    std::erase_if(made_, [](const auto& weak) { return weak.expired(); });
    made_.push_back(pin);
    return pin;
}

}  // namespace comm::rdma
