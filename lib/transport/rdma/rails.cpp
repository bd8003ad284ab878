#include "lib/transport/rdma/rails.hpp"

#include <algorithm>
#include <atomic>

namespace comm::rdma {
namespace {

constexpr size_t most_writes(const FrameClass& frames) { return frames.count + frames.count / frames.credit_batch; }

// A receive is posted for all that a peer can write unasked: frames, credits, two signals, a grant and granted
// bytes. So its writes complete even while nobody calls this end.
constexpr uint32_t receive_depth = 96;
static_assert(most_writes(small_frames) + most_writes(large_frames) + 4 + 2 * QueuePair::batch <= receive_depth);
constexpr uint32_t send_depth = 128;
constexpr uint32_t inline_bytes = 220;  // with its headers, the most that fits a 256-byte request

uint64_t address_of(const Mapping& mapping) { return reinterpret_cast<uintptr_t>(mapping.bytes().data()); }

}  // namespace

Rails::Rails(std::span<const Port> ports, const Log& log, Counter& writes)
    : ports_(ports), log_(&log), writes_(&writes) {
    for (size_t port = 0; port < ports.size(); ++port) {
        const Device& device = *ports[port].device;
        try {
            rails_.push_back(std::make_unique<Rail>(Rail{
                .port = port,
                .barrier = device.pin(barrier_.bytes(), Rights::ordered_target),
                .receive_buffer = device.pin(receive_buffer_.bytes(), Rights::target),
                .send_buffer = device.pin(send_buffer_.bytes(), Rights::source),
                .pair = QueuePair::Builder(ports[port])
                            .sends(send_depth)
                            .receives(receive_depth)
                            .scatter_entries(1)
                            .inline_bytes(inline_bytes)
                            .build(),
            }));
        } catch (const Error& error) {
            if (rails_.empty()) throw;
            log(LogLevel::warn, "{}; a link goes without that rail", error.what());
        }
    }
}

Message Rails::address() const {
    Writer address;
    for (const auto& rail : rails_) {
        address.put(RailAddress{rail->pair.endpoint(), address_of(receive_buffer_), address_of(barrier_),
                                rail->receive_buffer->rkey, rail->barrier->rkey});
    }
    return address.message();
}

void Rails::connect(Bytes peer_address, bool leads, const Settings& settings) {
    settings_ = &settings;
    std::vector<RailAddress> addresses;
    std::vector<PortAddress> theirs;
    for (Reader reader(peer_address); !reader.rest().empty() && addresses.size() < most_rails;) {
        theirs.push_back(addresses.emplace_back(reader.get<RailAddress>()).endpoint.address);
    }
    std::vector<PortAddress> ours;
    ours.reserve(rails_.size());
    for (const auto& rail : rails_) ours.push_back(rail->pair.endpoint().address);

    // Both ends number the rails alike, since a grant lists its keys by rail.
    std::vector<std::unique_ptr<Rail>> matched;
    for (const Match& match : leads ? match_ports(ours, theirs) : match_ports(theirs, ours)) {
        Rail& rail = *matched.emplace_back(std::move(rails_[leads ? match.leader : match.follower]));
        rail.peer = addresses[leads ? match.follower : match.leader];
        try {
            rail.pair.connect(rail.peer.endpoint, settings);
        } catch (const Error& error) {
            if (matched.size() == 1) throw;
            rail.dropped = true;
            (*log_)(LogLevel::warn, "{}; a link goes without that rail", error.what());
        }
    }
    if (matched.empty()) {
        throw Error(COMM_ERR_SYSTEM,
                    "the two ranks have no RDMA ports of one link layer and IP version (check COMM_IB_HCA and "
                    "COMM_IB_GID_INDEX)");
    }
    rails_ = std::move(matched);
}

bool Rails::proven() {
    for (const auto& rail : rails_) {
        if (rail->dropped || rail->pair.posted() > 0) continue;
        Write probe = buffer_write(*rail, probe_offset, sizeof(uint64_t));
        probe.signalled = true;
        rail->pair.post(probe);
    }
    check();
    return rails_[0]->proven();
}

uint64_t Rails::epoch_slot() const {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(barrier_.bytes().data())).load(std::memory_order_acquire);
}

size_t Rails::next_stripe() const {
    size_t rail = last_stripe_;
    do {
        rail = (rail + 1) % rails_.size();
    } while (!rails_[rail]->proven());
    return rail;
}

Write Rails::buffer_write(const Rail& rail, size_t offset, size_t bytes) const {
    return {send_buffer().subspan(offset, bytes),
            rail.send_buffer->lkey,
            rail.peer.receive_buffer + offset,
            rail.peer.receive_key,
            {},
            false};
}

void Rails::post(size_t rail, Write write, Kind kind, uint32_t detail) {
    const PerClass credits = std::exchange(owed_, {});
    write.immediate =
        std::bit_cast<uint32_t>(Immediate{static_cast<uint32_t>(kind) & 7U, static_cast<uint32_t>(credits[0]) & 63U,
                                          static_cast<uint32_t>(credits[1]) & 15U, detail & ((1U << detail_bits) - 1)});
    Rail& chosen = *rails_[rail];
    chosen.pair.post(write);
    if (kind != Kind::credits && kind != Kind::grant) chosen.last_message = chosen.pair.posted();
    if (write.source.size() > small_frames.bytes) last_stripe_ = rail;
    writes_->add(1);
}

void Rails::write_buffer(size_t rail, size_t offset, size_t bytes, Kind kind, uint32_t detail) {
    post(rail, buffer_write(*rails_[rail], offset, bytes), kind, detail);
}

void Rails::write_epoch(uint64_t slot, uint32_t detail) {
    copy_bytes(send_buffer().subspan(epoch_offset), bytes_of(slot));
    Write write = buffer_write(*rails_[0], epoch_offset, sizeof slot);
    write.target = rails_[0]->peer.epoch_slot;
    write.target_key = rails_[0]->peer.epoch_key;
    post(0, write, Kind::signal, detail);
}

void Rails::write_to_frame(size_t rail, Bytes source, const Registration& mr, size_t offset, uint32_t place) {
    Rail& chosen = *rails_[rail];
    const uint32_t key = mr.regions[chosen.port]->lkey;
    post(rail, {source, key, chosen.peer.receive_buffer + offset, chosen.peer.receive_key, {}, true, mr.on_gpu},
         Kind::data, place);
    chosen.last_zero_copy = chosen.pair.posted();
}

void Rails::write_to_grant(size_t rail, Bytes source, const Registration& mr, const Grant& grant) {
    Rail& chosen = *rails_[rail];
    const uint32_t key = mr.regions[chosen.port]->lkey;
    post(rail, {source, key, grant.region_address + grant.offset, grant.keys[rail], {}, true, mr.on_gpu}, Kind::granted,
         0);
    chosen.last_zero_copy = chosen.pair.posted();
}

void Rails::release_frame(size_t size_class) {
    if (++owed_[size_class] >= frame_classes[size_class].credit_batch) write_buffer(0, 0, 0, Kind::credits, 0);
}

std::array<uint32_t, most_rails> Rails::remote_keys(const Registration& mr) const {
    std::array<uint32_t, most_rails> keys{};
    for (size_t rail = 0; rail < rails_.size(); ++rail) keys[rail] = mr.regions[rails_[rail]->port]->rkey;
    return keys;
}

void Rails::start_flush(const std::byte* on_gpu, const Registration& mr) {
    for (const auto& rail : rails_) {
        if (rail->dropped) continue;
        if (!rail->flush) rail->flush = std::make_unique<Flush>(ports_[rail->port], *settings_);
        rail->flush->start(on_gpu, mr.regions[rail->port]->rkey);
    }
}

bool Rails::flushed() {
    return std::ranges::all_of(rails_, [](const auto& rail) { return rail->dropped || rail->flush->done(); });
}

void Rails::check() {
    for (const auto& rail : rails_) {
        if (rail->dropped || (!rail->failed() && !device(*rail).dead())) continue;
        report_events(*rail);
        const Error error = rail->pair.failure().value_or(
            Error(COMM_ERR_SYSTEM, "{} has had a fatal error (see the kernel's log)", device(*rail).name()));
        if (rail == rails_[0] || rail->proven()) throw Error(error);
        rail->dropped = true;
        (*log_)(LogLevel::warn, "{}; a link goes without that rail", error.what());
    }
}

bool Rails::settled() const {
    return std::ranges::all_of(rails_, [](const auto& rail) { return rail->pair.completed() >= rail->last_zero_copy; });
}

bool Rails::delivered() {
    bool all = true;
    for (size_t index = 0; index < rails_.size(); ++index) {
        Rail& rail = *rails_[index];
        if (rail.pair.completed() >= rail.last_message) continue;
        all = false;
        // An unsignalled write is known to be done only when a later one completes.
        if (rail.pair.signalled() < rail.last_message && can_send(index)) {
            Write flush = buffer_write(rail, probe_offset, 0);
            flush.signalled = true;
            rail.pair.post(flush);
        }
    }
    return all;
}

void Rails::arm(Poller& poller) {
    for (const auto& rail : rails_) {
        if (rail->dropped) continue;
        poller.watch(rail->pair.arm(), POLLIN);
        poller.watch(device(*rail).context()->async_fd, POLLIN);
    }
}

void Rails::disarm() {
    for (const auto& rail : rails_) {
        rail->pair.disarm();
        report_events(*rail);
    }
}

// Events belong to the device, so any link may take them. One that breaks a queue pair also flushes its receives,
// which is how its own link finds out.
void Rails::report_events(const Rail& rail) const {
    for (const std::string& event : device(rail).take_events()) {
        (*log_)(LogLevel::warn, "{} reports: {}", device(rail).name(), event);
    }
}

void Rails::reset() noexcept {
    for (const auto& rail : rails_) rail->pair.reset();
}

}  // namespace comm::rdma
