#include "lib/gpu/tiers.hpp"

#include <bit>
#include <utility>

namespace comm::gpu {
namespace {

constexpr const char* forbidden = "COMM_DEVICE_TIERS leaves it out";

// Which arenas of its host a rank could open.
struct Opened {
    uint64_t places;  // a mask
    uint64_t all;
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

struct Tiers::Offer {
    ArenaHandle arena;
    StatusPage::Address status_page;
    PciAddress gpu;
    bool has_gpu;
    bool shares;
};

Tiers::Tiers(Control& control, const Settings& settings, Proxy* proxy, const std::shared_ptr<segment::Segment>& segment,
             const Exchange& exchange)
    : control_(control), timeout_(settings.timeout), allowed_(settings.device_tiers) {
    if (proxy != nullptr) {
        proxy->workspace()->status_page = std::make_unique<StatusPage>(segment);
        read_mark(*proxy, proxy->workspace()->arena());  // and so it is ready for the peers
        probe_nics(*proxy);
    }
    probe_sharing(proxy, exchange);
}

void Tiers::read_mark(Proxy& proxy, Bytes memory) const {
    proxy.read_mark(memory, timeout_, [this] {
        if (control_.broken()) throw control_.cause();
    });
}

void Tiers::probe_nics(Proxy& proxy) {
    const Hold frames = gpu_region(proxy.workspace()->gpu_frames());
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
    for (int rank = 0; rank < info.size(); ++rank) {
        if (info.is_local(rank)) local.push_back(rank);
    }
    const size_t on_host = local.size();
    local.resize(std::min<size_t>(on_host, kernel::most_places));
    if (!std::ranges::binary_search(local, info.rank)) local = {info.rank};
    places_.own = static_cast<uint32_t>(std::ranges::find(local, info.rank) - local.begin());
    places_.ranks = local;
    places_.geometry = kernel::Geometry::of(static_cast<uint32_t>(local.size()));

    Offer mine{};
    std::string own_failure = allowed_.ipc ? "" : forbidden;
    Workspace* const workspace = proxy == nullptr ? nullptr : proxy->workspace().get();
    if (workspace != nullptr) {
        mine = {.arena = {},
                .status_page = workspace->status_page->address(),
                .gpu = pci_address(workspace->ordinal()),
                .has_gpu = true,
                .shares = false};
        if (own_failure.empty() && mine.status_page.page == 0)
            own_failure = "the ranks of this host have no shared segment";
        if (own_failure.empty()) own_failure = failure_of([&] { mine.arena = workspace->share_arena(); });
        mine.shares = own_failure.empty();
    }
    const std::vector<Offer> offers = from_all(exchange, info.size(), mine);
    if (std::ranges::none_of(offers, &Offer::has_gpu)) return;

    kernel::Setup setup{.pinned = 0, .arenas = {}, .place = places_.own, .geometry = places_.geometry};
    Opened opened{0, 0};
    unsigned sharers = 0;
    for (uint32_t place = 0; workspace != nullptr && place < local.size(); ++place) {
        const Offer& offer = offers[static_cast<size_t>(local[place])];
        const Bytes arena =
            place == places_.own ? workspace->arena() : open_arena(*proxy, local[place], offer, own_failure);
        setup.arenas[place] = reinterpret_cast<uintptr_t>(arena.data());
        opened.places |= uint64_t{arena.empty() ? 0U : 1U} << place;
        sharers += offer.has_gpu && offer.gpu == mine.gpu ? 1 : 0;
    }
    opened.all = std::cmp_equal(std::popcount(opened.places), on_host) ? 1 : 0;

    const std::vector<Opened> all = from_all(exchange, info.size(), opened);
    gpus_ = std::ranges::all_of(all, &Opened::all) ? Gpus::sharing : Gpus::staging;
    if (workspace == nullptr) return;
    places_.shared = opened.places;
    for (uint32_t place = 0; place < local.size(); ++place) {
        const auto peer = static_cast<size_t>(local[place]);
        places_.whole_host &= all[peer].all != 0;
        if (place == places_.own || (opened.places >> place & 1) == 0) continue;
        if ((all[peer].places >> places_.own & 1) != 0) {
            workspace->status_page->connect(place, offers[peer].status_page);
        } else {
            places_.shared ^= uint64_t{1} << place;
            unshared_[local[place]] = fmt::format("{} cannot open this rank's GPU memory", info.mention(local[place]));
        }
    }
    workspace->set_up(setup, sharers);
}

// Empty if it cannot be used.
Bytes Tiers::open_arena(Proxy& proxy, int peer, const Offer& offer, std::string failure) {
    const CommInfo& info = control_.info();
    const Transport* const transport = transport_to(peer);
    if (transport == nullptr || !transport->shares_memory()) return {};
    Bytes arena;
    if (failure.empty() && offer.shares) {
        failure = failure_of([&] {
            arena = proxy.workspace()->open_arena(offer.arena);
            read_mark(proxy, arena);
        });
    }
    if (!failure.empty() && allowed_.ipc)
        info.log(LogLevel::warn, "no CUDA IPC with {}: {}", info.describe(peer), failure);
    if (failure.empty() && !offer.shares) failure = fmt::format("{} shares no GPU memory", info.mention(peer));
    return (unshared_[peer] = std::move(failure)).empty() ? arena : Bytes{};
}

const Transport* Tiers::transport_to(int peer) const {
    const std::string_view name = control_.transport_to(peer);
    const auto transports = control_.info().job->transports();
    const auto found = std::ranges::find(transports, name, &Transport::name);
    return found == transports.end() ? nullptr : found->get();
}

std::string Tiers::why_not_shared(int peer, const Transport* transport) const {
    if (!control_.info().is_local(peer)) return fmt::format("{} is on another host", control_.info().mention(peer));
    if (!transport->shares_memory()) return fmt::format("the pair uses {}", transport->name());
    const auto probed = unshared_.find(peer);
    return probed == unshared_.end()
               ? fmt::format("only the first {} ranks of a host share GPU memory", kernel::most_places)
               : probed->second;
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
