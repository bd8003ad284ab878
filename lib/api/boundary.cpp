#include "lib/api/boundary.hpp"

#include <array>
#include <cstdio>

namespace comm {
namespace {

// Of a fixed size, so that reporting an error cannot fail and works even while the thread exits.
// NOLINTNEXTLINE(*-non-const-global-variables): the API defines it per thread
thread_local std::array<char, 2048> last_error{};

}  // namespace

comm_status_t report_current_error() noexcept {
    const Error error = current_error();
    static_cast<void>(std::snprintf(last_error.data(), last_error.size(), "%s", error.what()));
    return error.status();
}

}  // namespace comm

const char* comm_last_error() { return comm::last_error.data(); }

const char* comm_status_string(comm_status_t status) {
    switch (status) {
    case COMM_OK: return "success";
    case COMM_ERR_ARGUMENT: return "bad argument";
    case COMM_ERR_MISMATCH: return "calls differ between ranks";
    case COMM_ERR_TIMEOUT: return "timed out";
    case COMM_ERR_PEER_LOST: return "peer lost";
    case COMM_ERR_ABORTED: return "aborted";
    case COMM_ERR_SYSTEM: return "system error";
    case COMM_ERR_DEVICE: return "device error";
    case COMM_ERR_UNSUPPORTED: return "unsupported";
    }
    return "unknown status";
}

int comm_get_version() { return COMM_VERSION; }
