#include "bootstrap/messages.hpp"

#include <unistd.h>

#include "lib/base/parse.hpp"
#include "lib/base/system.hpp"

namespace comm::meeting {
namespace {

constexpr uint64_t magic = 0x006d6d6f6362696c;  // "libcomm"

void require(bool sound) {
    if (!sound) throw Error(COMM_ERR_SYSTEM, "what it says is not libcomm's protocol");
}

}  // namespace

std::string this_process() { return fmt::format("{}, pid {}", host_name(), getpid()); }

Message encode(const Welcome& welcome) { return Writer().put(magic).put(welcome.job_tag).message(); }

Welcome decode_welcome(Bytes message) {
    Reader reader(message);
    require(reader.get<uint64_t>() == magic);
    return {reader.get<uint32_t>()};
}

Message encode(const Greeting& greeting) {
    Writer writer;
    writer.put(magic).put(greeting.job).put(greeting.visit).put(greeting.version);
    writer.put<int32_t>(greeting.rank).put<int32_t>(greeting.size);
    writer.put<int64_t>(std::chrono::nanoseconds(greeting.timeout).count());
    return writer.put_text(greeting.process).put_bytes(greeting.card).message();
}

Greeting decode_greeting(Bytes message) {
    Reader reader(message);
    require(reader.get<uint64_t>() == magic);
    Greeting greeting;
    greeting.job = reader.get<uint64_t>();
    greeting.visit = reader.get<uint64_t>();
    greeting.version = reader.get<uint32_t>();
    greeting.rank = reader.get<int32_t>();
    greeting.size = reader.get<int32_t>();
    greeting.timeout = std::chrono::nanoseconds(reader.get<int64_t>());
    greeting.process = printable(reader.get_text());
    const Bytes card = reader.get_bytes();
    greeting.card.assign(card.begin(), card.end());
    require(greeting.rank >= 0 && greeting.rank < greeting.size && greeting.size <= COMM_MAX_RANKS);
    require(greeting.timeout > Duration::zero() && greeting.timeout <= forever && card.size() <= longest_card);
    return greeting;
}

Message encode(const Reply& reply) {
    const std::string_view text = std::string_view(reply.text).substr(0, longest_text);
    return Writer().put(reply.kind).put<int32_t>(reply.status).put_text(text).put_bytes(reply.cards).message();
}

Reply decode_reply(Bytes message) {
    Reader reader(message);
    Reply reply;
    reply.kind = reader.get<Reply::Kind>();
    reply.status = static_cast<comm_status_t>(reader.get<int32_t>());
    reply.text = printable(reader.get_text(), longest_text);
    reply.cards = reader.get_bytes();
    require(reply.kind <= Reply::Kind::cards && reply.status >= COMM_OK && reply.status <= COMM_ERR_UNSUPPORTED);
    require((reply.kind == Reply::Kind::failure) == (reply.status != COMM_OK));
    return reply;
}

}  // namespace comm::meeting
