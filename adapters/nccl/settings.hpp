// NCCL's variables. Each counts only where libcomm's own is not set.
#pragma once

#include <comm/comm.h>

#include <list>
#include <string>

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

// Whether NCCL_DEBUG asks for every error on standard error.
bool logs_errors() noexcept;

// The GPU that NCCL would use on this thread, or COMM_HOST if there is none.
int current_device();

}  // namespace comm::nccl
