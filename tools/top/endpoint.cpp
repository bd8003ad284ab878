#include "tools/top/endpoint.hpp"

#include <comm/comm.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <internal/files.hpp>
#include <internal/status_endpoint.hpp>
#include <set>
#include <sstream>
#include <system_error>

namespace comm::top {
namespace {

constexpr size_t longest_message = size_t{COMM_MAX_RANKS} * 512;  // the list of a job's ranks

std::optional<Endpoint> endpoint_named(const std::string& name) {
    std::string fields = name.substr(status_endpoint::prefix().size());
    std::ranges::replace(fields, '-', ' ');
    Endpoint endpoint{name, {}};
    if (!(std::istringstream(fields) >> endpoint.job >> endpoint.rank >> endpoint.size)) return {};
    if (endpoint.job.find_first_not_of("0123456789abcdef") != std::string::npos) return {};
    return endpoint.rank < endpoint.size && endpoint.size <= COMM_MAX_RANKS ? std::optional(endpoint) : std::nullopt;
}

}  // namespace

std::vector<Endpoint> find_endpoints() {
    const std::string table = contents_of("/proc/net/unix");
    if (table.empty()) throw std::runtime_error("cannot read /proc/net/unix, which lists this host's jobs");
    const std::string mark = " @" + status_endpoint::prefix();
    std::set<std::string> names;  // a connection to one is listed under its name too
    for (size_t at = table.find(mark); at != std::string::npos; at = table.find(mark, at + 1))
        names.insert(table.substr(at + 2, table.find('\n', at) - at - 2));
    std::vector<Endpoint> endpoints;
    for (const std::string& name : names) {
        if (const std::optional<Endpoint> endpoint = endpoint_named(name)) endpoints.push_back(*endpoint);
    }
    return endpoints;
}

Client::Client(const Endpoint& endpoint) : socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    if (socket_ < 0) throw std::system_error(errno, std::generic_category(), "cannot open a Unix socket");
    if (status_endpoint::at_name(connect, socket_, endpoint.name)) process_ = status_endpoint::own_process_at(socket_);
}

Client::~Client() { close(socket_); }

// A failure shows in `receive`.
void Client::request_survey() const {
    constexpr std::string_view request("\6\0\0\0survey", 10);
    send(socket_, request.data(), request.size(), MSG_NOSIGNAL);
}

std::vector<std::string> Client::receive() {
    std::array<char, 65536> block{};
    const ssize_t count = recv(socket_, block.data(), block.size(), 0);
    if (count < 0 && errno == EAGAIN) return {};
    if (count <= 0) throw std::runtime_error("the connection closed");
    unread_.append(block.data(), static_cast<size_t>(count));

    std::vector<std::string> messages;
    std::string_view rest = unread_;
    for (uint32_t length = 0; rest.size() >= sizeof length; rest.remove_prefix(sizeof length + length)) {
        std::memcpy(&length, rest.data(), sizeof length);
        if (length > longest_message) throw std::runtime_error("a message is too long");
        if (rest.size() - sizeof length < length) break;
        messages.emplace_back(rest.substr(sizeof length, length));
    }
    unread_.erase(0, unread_.size() - rest.size());
    return messages;
}

}  // namespace comm::top
