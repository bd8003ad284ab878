#include "bootstrap/messages.hpp"

#include <unistd.h>

#include "lib/base/parse.hpp"
#include "lib/base/system.hpp"
#include "lib/net/connection.hpp"

namespace comm::bootstrap {

std::string this_process() { return fmt::format("{}, pid {}", host_name(), getpid()); }

Message server_hello(uint64_t job) { return begin_hello().put(static_cast<uint32_t>(job)).message(); }

Message encode(const ClientHello& hello) {
    Writer writer = begin_hello();
    writer.put(hello.job).put(hello.nonce).put(hello.version);
    writer.put<int32_t>(hello.rank).put<int32_t>(hello.size);
    writer.put<int64_t>(std::chrono::nanoseconds(hello.timeout).count());
    return writer.put_text(hello.process).put_bytes(hello.payload).message();
}

ClientHello decode_client_hello(Bytes message) {
    Reader reader = open_hello(message);
    ClientHello hello;
    hello.job = reader.get<uint64_t>();
    hello.nonce = reader.get<uint64_t>();
    hello.version = reader.get<uint32_t>();
    hello.rank = reader.get<int32_t>();
    hello.size = reader.get<int32_t>();
    hello.timeout = std::chrono::nanoseconds(reader.get<int64_t>());
    hello.process = printable(reader.get_text());
    const Bytes payload = reader.get_bytes();
    hello.payload.assign(payload.begin(), payload.end());
    require_protocol(hello.rank >= 0 && hello.rank < hello.size && hello.size <= COMM_MAX_RANKS);
    require_protocol(hello.timeout > Duration::zero() && hello.timeout <= forever && payload.size() <= longest_payload);
    return hello;
}

Message encode(const Reply& reply) {
    const std::string_view text = std::string_view(reply.text).substr(0, longest_text);
    return Writer().put(reply.kind).put<int32_t>(reply.status).put_text(text).put_bytes(reply.payloads).message();
}

Reply decode_reply(Bytes message) {
    Reader reader(message);
    Reply reply;
    reply.kind = reader.get<Reply::Kind>();
    reply.status = static_cast<comm_status_t>(reader.get<int32_t>());
    reply.text = printable(reader.get_text(), longest_text);
    reply.payloads = reader.get_bytes();
    require_protocol(reply.kind <= Reply::Kind::fetch && reply.status >= COMM_OK &&
                     reply.status <= COMM_ERR_UNSUPPORTED);
    require_protocol((reply.kind == Reply::Kind::failure) == (reply.status != COMM_OK));
    return reply;
}

}  // namespace comm::bootstrap
