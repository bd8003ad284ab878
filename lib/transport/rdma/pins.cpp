#include "lib/transport/rdma/pins.hpp"

namespace comm::rdma {

Pins::~Pins() {
    for (const auto& weak : made_) {
        if (const auto pin = weak.lock()) {
            pin->registrations.clear();
            pin->devices.clear();
        }
    }
}

const Pin* Pins::find(Region& region) {
    const auto* pin = static_cast<const Pin*>(region.attachment(identity_.get(), [&] { return make(region); }).get());
    return pin->registrations.empty() ? nullptr : pin;
}

std::shared_ptr<Pin> Pins::make(const Region& region) {
    auto pin = std::make_shared<Pin>();
    pin->owner = identity_;
    try {
        for (const Port& port : ports_) {
            pin->devices.push_back(port.device);
            pin->registrations.push_back(port.device->pin(region.bytes(), Rights::target));
        }
    } catch (const Error& error) {
        pin->registrations.clear();
        (*log_)(LogLevel::warn, "{}; copying that buffer through frames", error.what());
    }
    const std::scoped_lock lock(mutex_);
    std::erase_if(made_, [](const auto& weak) { return weak.expired(); });
    made_.push_back(pin);
    return pin;
}

}  // namespace comm::rdma
