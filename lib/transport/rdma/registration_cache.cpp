#include "lib/transport/rdma/registration_cache.hpp"

#include <map>

namespace comm::rdma {

struct RegistrationCache::Pinned {
    std::shared_ptr<Device> device;
    MemoryRegion region;  // null if it could not be made
    std::string failure;  // why not
};

struct RegistrationCache::Registration {
    std::mutex mutex;
    std::map<std::tuple<const std::byte*, const Device*, Rights>, Pinned> pieces;
    bool refused = false;  // a piece of host memory has been, so no other is tried
};

namespace {

template <class Action>
Duration best_time(Action action) {
    Duration best = Duration::max();
    for (int round = 0; round < 3; ++round) {
        const auto start = Stopwatch::now();
        action();
        best = std::min(best, Stopwatch::now() - start);
    }
    return best;
}

MutableBytes piece_around(const Region& region, Bytes part) {
    if (!region.transient()) return region.bytes();
    const size_t offset = region.offset_of(part);
    const size_t into_piece = address_of(part.data()) % RegistrationCache::piece_bytes;
    const size_t end = std::min(offset + RegistrationCache::piece_bytes - into_piece, region.bytes().size());
    return region.bytes().first(end).subspan(offset - std::min(offset, into_piece));
}

}  // namespace

RegistrationCache::~RegistrationCache() {
    for (const auto& weak : made_) {
        if (const auto registration = weak.lock()) registration->pieces.clear();
    }
}

// The trial's memory is mapped as malloc maps a large buffer, so it gets huge pages if and only if that does.
bool RegistrationCache::registers_for_one_call() {
    if (settings_.ib_register) return *settings_.ib_register;
    std::call_once(probed_, [this] {
        const Mapping memory(3 * piece_bytes);
        const MutableBytes aligned = memory.bytes().subspan(-address_of(memory.bytes().data()) % piece_bytes);
        const MutableBytes piece = aligned.first(piece_bytes);
        const MutableBytes copy = aligned.subspan(piece_bytes, piece_bytes);
        std::ranges::fill(piece, std::byte{1});
        const Duration copying = best_time([&] { copy_bytes(copy, piece); });
        try {
            const Duration registering = best_time([&] {
                for (const Port& port : ports_) {
                    if (!port.spare) static_cast<void>(port.device->pin(piece, Rights::target));
                }
            });
            registering_pays_ = registering < copying;
            log_(LogLevel::info,
                 "rdma {} large ordinary buffers: 2 MiB take {:.0f} us to register and {:.0f} us to copy",
                 registering_pays_ ? "registers" : "copies", 1e6 * to_seconds(registering), 1e6 * to_seconds(copying));
        } catch (const Error& error) {
            log_(LogLevel::info, "rdma copies large ordinary buffers: {}", error.what());
        }
    });
    return registering_pays_;
}

RegistrationCache::Registration& RegistrationCache::registration_of(Region& region) {
    const auto make = [this] {
        auto registration = std::make_shared<Registration>();
        const std::scoped_lock lock(mutex_);
        // Only when it is full, and then half empty, so that the sweeps cost no more than the insertions.
        if (made_.size() == made_.capacity()) {
            std::erase_if(made_, [](const auto& weak) { return weak.expired(); });
            made_.reserve(2 * made_.size());
        }
        made_.push_back(registration);
        return registration;
    };
    return *static_cast<Registration*>(region.attachment(identity_, make).get());
}

const RegistrationCache::Pinned& RegistrationCache::pin(Registration& registration, const Region& region,
                                                        MutableBytes piece, size_t port, Rights rights) {
    const std::shared_ptr<Device>& device = ports_[port].device;
    const auto writable = registration.pieces.find({piece.data(), device.get(), Rights::target});
    if (writable != registration.pieces.end()) return writable->second;
    const auto [place, is_new] = registration.pieces.try_emplace({piece.data(), device.get(), rights});
    Pinned& pinned = place->second;
    if (!is_new || registration.refused) return pinned;
    pinned.device = device;
    try {
        pinned.region = is_on_gpu(&region) ? device->pin_on_gpu(region) : device->pin(piece, rights);
    } catch (const Error& error) {
        pinned.failure = error.what();
        registration.refused = !is_on_gpu(&region);
        // Many sound machines have no GPUDirect, and any call may bring a buffer that cannot be registered.
        const bool news = region.transient() ? !warned_of_one_call_.exchange(true) : !is_on_gpu(&region);
        log_(news ? LogLevel::warn : LogLevel::info, "{}; copying that buffer through frames", error.what());
    }
    return pinned;
}

Keys RegistrationCache::find(Region& region, Bytes part, const Connection& connection, Rights rights) {
    if (region.offset_of(part) > region.bytes().size() ||
        part.size() > region.bytes().size() - region.offset_of(part)) {
        throw Error(COMM_ERR_ARGUMENT, "a buffer reaches outside its registered memory");
    }
    Keys keys{.bytes = part.size()};
    if (region.transient() && !registers_for_one_call()) return keys;
    const MutableBytes piece = piece_around(region, part);
    Registration& registration = registration_of(region);
    const std::scoped_lock lock(registration.mutex);
    for (size_t rail = 0; rail < connection.rails.size(); ++rail) {
        const size_t port = connection.rails[rail].port;
        const GpuMemory* const gpu = region.on_gpu();
        if (gpu != nullptr && ((gpu_ports_ >> port & 1) == 0 || !may_reach(ports_[port], *gpu, settings_))) continue;
        const MemoryRegion& made =
            pin(registration, region, piece, port, region.transient() ? rights : Rights::target).region;
        if (!made && gpu == nullptr) return {.bytes = part.size()};
        if (!made) continue;
        keys.rails |= static_cast<RailMask>(1U << rail);
        keys.local[rail] = made->lkey;
        keys.remote[rail] = made->rkey;
    }
    keys.bytes = std::min(part.size(), static_cast<size_t>(std::to_address(piece.end()) - part.data()));
    return keys;
}

const ibv_mr& RegistrationCache::require(Region& region, size_t port) {
    Registration& registration = registration_of(region);
    const std::scoped_lock lock(registration.mutex);
    const Pinned& pinned = pin(registration, region, region.bytes(), port, Rights::target);
    if (!pinned.region) throw Error(COMM_ERR_UNSUPPORTED, "{}", pinned.failure);
    return *pinned.region;
}

}  // namespace comm::rdma
