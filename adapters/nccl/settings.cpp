#include "adapters/nccl/settings.hpp"

#include <atomic>
#include <cstdio>
#include <internal/nccl_variables.hpp>
#include <memory>

#include "adapters/nccl/errors.hpp"

namespace comm::nccl {
namespace {

// Read once, as in NCCL. They are never destroyed, since a watchdog's thread may ask for an error during exit.
const ConfigurationFiles& files() {
    static constinit std::atomic<const ConfigurationFiles*> once{nullptr};  // with no lock that a fork could catch
    const ConfigurationFiles* known = once;
    if (known != nullptr) return *known;
    auto read = std::make_unique<const ConfigurationFiles>();
    if (!once.compare_exchange_strong(known, read.get())) return *known;
    known = read.release();
    for (const std::string& complaint : known->complaints()) {
        static_cast<void>(std::fprintf(stderr, "libcomm warning [nccl] %s\n", complaint.c_str()));
    }
    return *known;
}

}  // namespace

Settings::Settings(int device, const char* name) {
    config_.name = name;
    config_.device = device;
    for (const Twin& twin : twins) {
        const std::string& text = texts_.emplace_back(effect_of(twin, files()));
        if (!text.empty()) config_.*twin.member = text.c_str();
    }
}

void Settings::check(comm_status_t status) try { nccl::check(status); } catch (const Failure& failure) {
    std::string sentence = failure.what();
    for (const Twin& twin : twins) {
        if (sentence.find(twin.own) == std::string::npos || effect_of(twin, files()).empty()) continue;
        const std::string file = value_of(twin.nccl, files()).file;
        sentence += std::string("; ") + twin.own + " comes from " + twin.nccl + (file.empty() ? "" : " in " + file);
    }
    throw Failure(failure.result, sentence);
}

Options::Options(const Config* config, bool parent_is_blocking) : blocking(parent_is_blocking) {
    if (config != nullptr) {
        check_initialised(config->head, "config", "NCCL_CONFIG_INITIALIZER");
        if (config->blocking != 0 && config->blocking != 1 && config->blocking != Config::undefined)
            throw Failure(Result::invalid_argument, "config's blocking is neither 0 nor 1");
        blocking = config->blocking != 0;
        if (config->head.size >= sizeof(Config) && config->comm_name != nullptr) name = config->comm_name;
    }
    const long long overriding = translate::integer(variable(blocking_variable)).value_or(-1);
    if (overriding == 0 || overriding == 1) blocking = overriding == 1;
}

comm_unique_id_t make_id() {
    const Settings settings(COMM_HOST);
    comm_unique_id_t id{};
    Settings::check(comm_get_unique_id_with(&id, settings.config()));
    return id;
}

std::string variable(const char* name) { return value_of(name, files()).text; }

bool logs_errors() noexcept try {
    return !translate::debug(variable("NCCL_DEBUG")).empty();
} catch (const std::bad_alloc&) {
    return false;
}

// A thread that has chosen no GPU is on the first, as far as CUDA's runtime is concerned. If that GPU fails,
// as when it is out of memory, so must the caller: on the host it would crash at its first device pointer.
int current_device() {
    if (const int current = comm_get_current_device(); current != COMM_HOST) return current;
    const comm_status_t probed = comm_probe_device_tier(0, "staged", nullptr);
    return probed == COMM_ERR_UNSUPPORTED || probed == COMM_ERR_ARGUMENT ? COMM_HOST : 0;
}

}  // namespace comm::nccl
