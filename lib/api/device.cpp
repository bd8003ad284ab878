// What GPU buffers can do, in a communicator and in this process.
#include "lib/api/fork.hpp"
#include "lib/api/handles.hpp"

using namespace comm;

namespace {

gpu::Tiers::Tier tier_of(comm_t comm, int peer) {
    const Communicator& asked = communicator(comm);
    checked_rank(asked, peer, "peer");
    if (asked.stream_queue() == nullptr) return {"none", "the communicator has no device"};
    return asked.stream_queue()->tiers().to(peer);
}

void prove_gpudirect(const gpu::Workspace& workspace, const Settings& settings) {
    const ForkGuard opening_transports;
    const Log log(settings.debug, 0);
    const Hold frames = gpu::gpu_region(workspace.gpu_frames());
    const TransportContext context{
        .settings = settings, .log = log, .gpu = frames ? frames->on_gpu()->gpu : std::nullopt};
    std::string reasons;
    for (const std::string& entry : settings.transports) {
        try {
            return open_transport(entry, context)->prove_reach(*frames, gpu::Workspace::mark);
        } catch (const Error& error) {
            reasons += fmt::format("{}{}: {}", reasons.empty() ? "" : "; ", entry, error.what());
        }
    }
    throw Error(COMM_ERR_UNSUPPORTED, "nothing in COMM_TRANSPORTS reaches GPU memory ({})", reasons);
}

}  // namespace

int comm_get_device(comm_t comm) {
    return guarded_answer(COMM_HOST, [&] { return any_communicator(comm).settings().device; });
}

int64_t comm_get_device_bytes(comm_t comm) {
    return guarded_answer(int64_t{-1}, [&] {
        const gpu::StreamQueue* const queue = any_communicator(comm).stream_queue();
        return queue == nullptr ? 0 : static_cast<int64_t>(queue->workspace().gpu_bytes());
    });
}

int comm_get_current_device() { return guarded_answer(COMM_HOST, current_device); }

const char* comm_get_device_tier(comm_t comm, int peer) {
    return guarded_answer<const char*>(nullptr, [&] { return tier_of(comm, peer).name; });
}

const char* comm_get_device_tier_reason(comm_t comm, int peer) {
    return guarded_answer<const char*>(nullptr, [&] {
        thread_local std::array<char, 2048> reason{};  // glibc aborts if it has no memory to register a destructor
        reason.at(std::string_view(tier_of(comm, peer).reason).copy(reason.data(), reason.size() - 1)) = '\0';
        return reason.data();
    });
}

comm_status_t comm_probe_device_tier(int device, const char* tier, const comm_config_t* config) {
    return guarded([&] {
        const std::string_view name = &required(tier, "tier");
        if (name != "ipc" && name != "gpudirect" && name != "staged") {
            throw Error(COMM_ERR_ARGUMENT, "tier is \"{}\": give ipc, gpudirect or staged", name);
        }
        if (device < 0) throw Error(COMM_ERR_ARGUMENT, "device is {}, which is no CUDA ordinal", device);
        const Settings settings = read_settings(config);
        if ((name == "ipc" && !settings.device_tiers.ipc) ||
            (name == "gpudirect" && !settings.device_tiers.gpudirect)) {
            throw Error(COMM_ERR_UNSUPPORTED, "COMM_DEVICE_TIERS leaves {} out", name);
        }
        require_device(device);
        gpu::Proxy proxy(device, 1);
        proxy.read_mark(proxy.workspace()->gpu_frames(), settings.timeout, [] {});
        if (name == "ipc") static_cast<void>(proxy.workspace()->share_arena());
        if (name == "gpudirect") prove_gpudirect(*proxy.workspace(), settings);
    });
}
