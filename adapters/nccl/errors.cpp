#include "adapters/nccl/errors.hpp"

#include <array>
#include <cstdio>

#include "adapters/nccl/settings.hpp"

namespace comm::nccl {
namespace {

// NOLINTNEXTLINE(*-non-const-global-variables): ncclGetLastError may be given no communicator
thread_local std::array<char, 2048> last_error{};

Result result_of(comm_status_t status) {
    switch (status) {
    case COMM_OK: return Result::success;
    case COMM_ERR_ARGUMENT: return Result::invalid_argument;
    case COMM_ERR_MISMATCH:
    case COMM_ERR_UNSUPPORTED: return Result::invalid_usage;
    case COMM_ERR_TIMEOUT: return Result::timeout;
    case COMM_ERR_PEER_LOST:
    case COMM_ERR_ABORTED: return Result::remote_error;
    case COMM_ERR_SYSTEM: return Result::system_error;
    case COMM_ERR_DEVICE: return Result::cuda_error;
    }
    return Result::internal_error;
}

// A watchdog asks for the same error over and over, which is logged once.
Result report(Result result, const char* sentence) {
    if (logs_errors() && std::string_view(sentence) != last_error.data()) {
        static_cast<void>(std::fprintf(stderr, "libcomm warning [nccl] %s\n", sentence));
    }
    static_cast<void>(std::snprintf(last_error.data(), last_error.size(), "%s", sentence));
    return result;
}

}  // namespace

void check(comm_status_t status) {
    if (status != COMM_OK) throw Failure(result_of(status), comm_last_error());
}

Result report_current_failure() noexcept {
    try {
        throw;
    } catch (const Failure& failure) {
        return report(failure.result, failure.what());
    } catch (const std::exception& error) {
        return report(Result::system_error, error.what());
    }
}

Result unsupported(const char* function, const char* advice) noexcept {
    return guarded([&] {
        throw Failure(Result::invalid_usage, std::string(function) + " is not supported by libcomm: " + advice);
    });
}

NCCL_FUNCTION(const char*, ncclGetLastError, void* /*comm*/) { return last_error.data(); }

NCCL_FUNCTION(const char*, ncclGetErrorString, Result result) {
    switch (result) {
    case Result::success: return "no error";
    case Result::cuda_error: return "CUDA failed (NCCL_DEBUG=WARN shows the cause)";
    case Result::system_error: return "the system or a network device failed (NCCL_DEBUG=WARN shows the cause)";
    case Result::internal_error: return "internal error (NCCL_DEBUG=WARN shows the cause)";
    case Result::invalid_argument: return "invalid argument (NCCL_DEBUG=WARN shows the cause)";
    case Result::invalid_usage: return "invalid or unsupported usage (NCCL_DEBUG=WARN shows the cause)";
    case Result::remote_error: return "a rank was lost or aborted (NCCL_DEBUG=WARN shows the cause)";
    case Result::in_progress: return "in progress";
    case Result::timeout: return "timeout: a rank was late or frozen (NCCL_DEBUG=WARN shows the cause)";
    }
    return "unknown result";
}

}  // namespace comm::nccl
