#include "lib/base/error.hpp"

#include <sys/resource.h>

#include <new>
#include <system_error>

namespace comm {

Error system_error(std::string_view action, int code) {
    rlimit limit{};
    if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        return {COMM_ERR_SYSTEM, "cannot {}: the limit of {} open descriptors is too low (raise it with ulimit -n)",
                action, limit.rlim_cur};
    }
    return {COMM_ERR_SYSTEM, "cannot {}: {}", action, std::generic_category().message(code)};
}

Error current_error() {
    try {
        throw;
    } catch (const Error& error) {
        return error;
    } catch (const std::bad_alloc&) {
        return {COMM_ERR_SYSTEM, "out of memory"};
    } catch (const std::exception& error) {
        return {COMM_ERR_SYSTEM, "{}", error.what()};
    } catch (...) {
        return {COMM_ERR_SYSTEM, "an exception of unknown type was thrown"};
    }
}

}  // namespace comm
