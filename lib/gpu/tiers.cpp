#include "lib/gpu/tiers.hpp"

namespace comm::gpu {
namespace {

// Of one host's ranks, as many as a mask has bits.
constexpr size_t most_sharers = 64;

constexpr const char* forbidden = "COMM_DEVICE_TIERS leaves it out";

struct SharedFrames {
    FramesHandle frames;
    uint64_t valid;
};

template <class Probe>
std::string failure_of(Probe probe) {
    try {
        probe();
        return {};
    } catch (const Error& error) {
        return error.what();
    }
}

template <Plain T>
std::vector<T> from_all(const Tiers::Exchange& exchange, int size, const T& mine) {
    std::vector<T> all(static_cast<size_t>(size));
    exchange(bytes_of(mine), std::as_writable_bytes(std::span(all)));
    return all;
}

}  // namespace

Tiers::Tiers(Control& control, const Settings& settings, Proxy* proxy, const Exchange& exchange)
    : control_(control), timeout_(settings.timeout), allowed_(settings.device_tiers) {
    if (proxy != nullptr) {
        read_mark(*proxy, proxy->workspace().gpu_frames());  // and so the mark is in place for other readers
        probe_nics(*proxy);
        proxy->share_with(control.info().rank, proxy->workspace().gpu_frames());
    }
    if (control.info().job->peer_table().any_gpu && control.info().size() > 1) probe_sharing(proxy, exchange);
}

void Tiers::read_mark(Proxy& proxy, Bytes frames) const {
    proxy.read_mark(frames, timeout_, [this] {
        if (control_.broken()) throw control_.cause();
    });
}

void Tiers::probe_nics(Proxy& proxy) {
    const Hold frames = gpu_region(proxy.workspace().gpu_frames());
    for (const std::unique_ptr<Transport>& transport : control_.info().job->transports()) {
        const auto prove = [&] { transport->prove_reach(*frames, Workspace::mark); };
        const std::string& failure = unreached_[transport.get()] = allowed_.gpudirect ? failure_of(prove) : forbidden;
        if (failure.empty()) proxy.enable_gpudirect(frames);
    }
}

// Ranks swap handles, open those of their host, and then swap a mask of those that they could open.
void Tiers::probe_sharing(Proxy* proxy, const Exchange& exchange) {
    const CommInfo& info = control_.info();
    std::vector<int> local;
    for (int rank = 0; rank < info.size() && local.size() < most_sharers; ++rank) {
        if (info.is_local(rank)) local.push_back(rank);
    }
    const auto place = static_cast<size_t>(std::ranges::find(local, info.rank) - local.begin());
    SharedFrames mine{};
    std::string own_failure = allowed_.ipc ? "" : forbidden;
    if (proxy != nullptr && allowed_.ipc)
        own_failure = failure_of([&] { mine = {proxy->workspace().share_frames(), 1}; });
    const std::vector<SharedFrames> handles = from_all(exchange, info.size(), mine);

    std::vector<Bytes> frames(local.size());
    uint64_t opened = 0;
    for (size_t i = 0; proxy != nullptr && place < local.size() && i < local.size(); ++i) {
        const int peer = local[i];
        const Transport* const transport = transport_to(peer);
        if (transport == nullptr || !transport->has_ipc()) continue;
        const SharedFrames& handle = handles[static_cast<size_t>(peer)];
        std::string& failure = unshared_[peer] = own_failure;
        if (failure.empty() && handle.valid != 0) {
            failure = failure_of([&] {
                const Bytes theirs = proxy->workspace().open_frames(handle.frames);
                read_mark(*proxy, theirs);
                frames[i] = theirs;
            });
        }
        if (!failure.empty() && allowed_.ipc)
            info.log(LogLevel::warn, "no CUDA IPC with {}: {}", info.describe(peer), failure);
        if (failure.empty() && handle.valid == 0) failure = fmt::format("{} shares no GPU memory", info.mention(peer));
        if (failure.empty()) opened |= uint64_t{1} << i;
    }

    const std::vector<uint64_t> masks = from_all(exchange, info.size(), opened);
    for (size_t i = 0; i < local.size(); ++i) {
        if (frames[i].empty()) continue;
        if ((masks[static_cast<size_t>(local[i])] >> place & 1) != 0) {
            proxy->share_with(local[i], frames[i]);
        } else {
            unshared_[local[i]] = fmt::format("{} cannot open this rank's GPU memory", info.mention(local[i]));
        }
    }
}

const Transport* Tiers::transport_to(int peer) const {
    const std::string_view name = control_.transport_to(peer);
    const auto transports = control_.info().job->transports();
    const auto found = std::ranges::find(transports, name, &Transport::name);
    return found == transports.end() ? nullptr : found->get();
}

std::string Tiers::why_not_shared(int peer, const Transport* transport) const {
    if (!control_.info().is_local(peer)) return fmt::format("{} is on another host", control_.info().mention(peer));
    if (!transport->has_ipc()) return fmt::format("the pair uses {}", transport->name());
    const auto probed = unshared_.find(peer);
    return probed == unshared_.end() ? "it was not probed when the communicator was made" : probed->second;
}

Tiers::Tier Tiers::to(int peer) const {
    if (peer == control_.info().rank) return {"self", {}};
    const Transport* const transport = transport_to(peer);
    if (transport == nullptr) return {"none", "no transport links the pair"};
    const std::string unshared = why_not_shared(peer, transport);
    if (unshared.empty()) return {"ipc", {}};
    const std::string& unreached = unreached_.at(transport);
    if (unreached.empty()) return {"gpudirect", fmt::format("ipc: {}", unshared)};
    return {"staged", fmt::format("ipc: {}; gpudirect: {}", unshared, unreached)};
}

}  // namespace comm::gpu
