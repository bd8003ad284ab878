#include "lib/base/error.hpp"

#include <sys/resource.h>

#include <new>
#include <system_error>

namespace comm {

Error system_error(std::string_view action, int code) {
    rlimit limit{};
    const std::string reason =
        code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0
            ? fmt::format("the limit of {} open descriptors is too low (raise it with ulimit -n)", limit.rlim_cur)
            : std::generic_category().message(code);
    Error error(COMM_ERR_SYSTEM, "cannot {}: {}", action, reason);
    error.shortage_ = code == EMFILE || code == ENFILE || code == ENOMEM;
    return error;
}

Error current_error() noexcept {
    Error current = Error::out_of_memory();
    try {
        throw;
    } catch (const Error& error) {
        current = error;
    } catch (const Shortage& shortage) {
        current = Error::literal(COMM_ERR_SYSTEM, shortage.what());
    } catch (const std::bad_alloc&) {
        // As it is.
    } catch (const std::exception& error) {
        if_memory_allows([&] { current = Error(COMM_ERR_SYSTEM, "{}", error.what()); });
    } catch (...) {
        current = Error::literal(COMM_ERR_SYSTEM, "an exception of unknown type was thrown");
    }
    return current;
}

}  // namespace comm
