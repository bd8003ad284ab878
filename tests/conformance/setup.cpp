#include "tests/conformance/setup.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "tests/conformance/gpu_buffer.hpp"

namespace conformance {
namespace {

std::string variable(const char* name, const char* otherwise) {
    const char* value = secure_getenv(name);
    return value != nullptr ? value : otherwise;
}

std::vector<std::string> list(const char* name, const char* otherwise) {
    std::vector<std::string> items;
    std::istringstream text(variable(name, otherwise));
    for (std::string item; std::getline(text, item, ',');) items.push_back(item);
    if (items.empty()) throw std::invalid_argument(std::string(name) + " is empty");
    return items;
}

Memories memories_named(const std::string& name) {
    if (name == "malloc") return {Memory::malloc};
    if (name == "pool") return {Memory::pool};
    if (name == "registered") return {Memory::registered};
    if (name == "mixed") return {Memory::malloc, Memory::pool, Memory::pool, Memory::registered};
    if (name == "device") return {Memory::device};
    if (name == "device-pool") return {Memory::device_pool};
    if (name == "device-mixed") return {Memory::device, Memory::device_pool, Memory::device_registered, Memory::pinned};
    if (name == "some-device") return {Memory::either};
    throw std::invalid_argument("CONFORMANCE_MEMORY has no kind named " + name);
}

// Two hosts of two ranks, and then hosts that are neither equal nor contiguous.
int host_of(int rank) { return rank / 8 * 3 + std::array{0, 0, 1, 1, 0, 2, 1, 2}.at(static_cast<size_t>(rank % 8)); }
bool refuses_shm(int rank) { return rank % 3 == 1; }
bool is_plug_in(const std::string& transport) { return transport.find('/') != std::string::npos; }

}  // namespace

Setup Setup::from_environment() {
    Setup setup;
    setup.transport = variable("CONFORMANCE_TRANSPORT", "shm");
    if (setup.transport.starts_with("shm+")) setup.placement = Placement::hosts;
    if (setup.transport.starts_with("some-")) setup.placement = Placement::choices;
    if (setup.has_levels()) setup.transport.erase(0, setup.transport.find_first_of("+-") + 1);

    for (const auto& size : list("CONFORMANCE_RANKS", "1,2,3,4,5,8")) setup.sizes.push_back(std::stoi(size));
    for (const auto& name : list("CONFORMANCE_MEMORY", "malloc,pool,registered,mixed")) {
        setup.memories.push_back(memories_named(name));
    }
    const std::string length = variable("CONFORMANCE_LENGTH", "full");
    setup.is_short = length == "short";
    setup.is_soak = length == "soak";
    if (length != "full" && !setup.is_short && !setup.is_soak) {
        throw std::invalid_argument("CONFORMANCE_LENGTH is full, short or soak");
    }
    setup.tiers = variable("CONFORMANCE_TIERS", "ipc,gpudirect");
    setup.uses_graphs = variable("CONFORMANCE_GRAPHS", "0") == "1";
    setup.seed = std::stoull(variable("CONFORMANCE_SEED", "1"));
    return setup;
}

harness::Job Setup::job(int size, harness::Environment environment) const {
    const auto environment_of = [*this, size](int rank) -> harness::Environment {
        if (placement == Placement::hosts) {
            return {{"COMM_TRANSPORTS", "shm," + transport}, {"COMM_HOST_ID", std::to_string(host_of(rank))}};
        }
        if (placement == Placement::choices) {
            return {{"COMM_TRANSPORTS", refuses_shm(rank) ? transport : "shm," + transport}};
        }
        // A network carries jobs on one host, and jobs with a host for each rank.
        if (transport != "shm" && !is_plug_in(transport) && size % 2 == 1) {
            return {{"COMM_TRANSPORTS", transport}, {"COMM_HOST_ID", std::to_string(rank)}};
        }
        return {{"COMM_TRANSPORTS", transport}};
    };
    environment.emplace("COMM_DEVICE_TIERS", tiers);
    const auto prepare = [*this](int rank) {
        if (has_gpu(rank)) use_gpu(rank);
    };
    return {.size = size, .environment = std::move(environment), .environment_of = environment_of, .prepare = prepare};
}

bool Setup::has_gpu(int rank) const {
    return std::ranges::any_of(memories, [rank](const Memories& kinds) {
        return kinds.front() == Memory::either ? rank % 3 != 2 : kinds.front() >= Memory::device;
    });
}

std::string Setup::tier_between(int rank, int peer) const {
    if (!has_gpu(rank)) return "none";
    if (rank == peer) return "self";
    const auto allows = [this](const char* tier) { return tiers.find(tier) != std::string::npos; };
    const std::string carrier = transport_between(rank, peer);
    if (carrier == "shm" && has_gpu(peer) && allows("ipc")) return "ipc";
    return carrier == "rdma" && allows("gpudirect") ? "gpudirect" : "staged";
}

std::string Setup::transport_between(int rank, int peer) const {
    if (rank == peer) return "self";
    if (placement == Placement::hosts && host_of(rank) == host_of(peer)) return "shm";
    if (placement == Placement::choices && !refuses_shm(rank) && !refuses_shm(peer)) return "shm";
    return is_plug_in(transport) ? "" : transport;
}

}  // namespace conformance
