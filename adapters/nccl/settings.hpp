// NCCL's variables. Each counts only where libcomm's own is not set.
#pragma once

#include <comm/comm.h>

#include <list>
#include <string>

#include "adapters/nccl/abi.hpp"

namespace comm::nccl {

// A config with what NCCL's variables and files say.
class Settings {
public:
    // `name` must outlive it.
    explicit Settings(int device, const char* name = nullptr);
    Settings(const Settings&) = delete;

    [[nodiscard]] const comm_config_t* config() const { return &config_; }
    // Throws libcomm's message, and where a setting that it names has come from.
    static void check(comm_status_t status);

private:
    comm_config_t config_ = COMM_CONFIG_INIT;
    std::list<std::string> texts_;
};

// What counts of an ncclConfig_t.
struct Options {
    Options() = default;
    // Checks the config. Where that is null, a part is as blocking as its parent.
    explicit Options(const Config* config, bool parent_is_blocking = true);

    [[nodiscard]] const char* name_or_null() const { return name.empty() ? nullptr : name.c_str(); }

    std::string name;
    bool blocking = true;
};

[[nodiscard]] comm_unique_id_t make_id();

// From the environment or the files, and empty if it is not set.
std::string variable(const char* name);

// Whether NCCL_DEBUG asks for every error on standard error.
bool logs_errors() noexcept;

// The GPU that NCCL would use on this thread, or COMM_HOST if there is none.
int current_device();

}  // namespace comm::nccl
