#include "lib/join/messages.hpp"

#include "lib/base/parse.hpp"
#include "lib/net/interfaces.hpp"

namespace comm::join {
namespace {

constexpr size_t longest_cause = 2 * kib;
constexpr Duration address_head_start = 100ms;

}  // namespace

Message member_hello(uint64_t network, uint32_t pid) {
    return begin_hello().put_text("join").put(network).put(pid).message();
}

Dialer dialer_for(const Contact& contact, const Settings& settings) {
    Dialer dialer({.answer = member_hello(contact.network, contact.pid),
                   .head_start = address_head_start,
                   .keep_alive = settings.keep_alive});
    const bool local = contact.network == network_identity();
    for (const Address& address : addresses_to_dial(contact.addresses, own_addresses(settings.socket_ifname), local))
        dialer.add(address, contact.port);
    return dialer;
}

Message Hello::encode() const {
    Writer writer = begin_hello();
    writer.put(version).put(token).put_text(process);
    return (agreement ? writer.put(*agreement) : writer).message();
}

Hello Hello::decode(Bytes message) {
    Reader reader = open_hello(message);
    Hello hello{reader.get<uint32_t>(), reader.get<uint64_t>(), printable(reader.get_text())};
    if (hello.version == wire_version && !reader.rest().empty()) hello.agreement = reader.get<Agreement>();
    return hello;
}

Message Notice::encode() const { return Writer().put(kind).put(attempt).append(body).message(); }

Notice Notice::decode(Bytes message) {
    Reader reader(message);
    const Notice notice{reader.get<Kind>(), reader.get<uint64_t>(), reader.rest()};
    require_protocol(notice.kind <= Kind::table);
    return notice;
}

Placement Placement::decode(Bytes body) {
    const auto place = Reader(body).get<Placement>();
    require_protocol(place.members > 0 && place.members <= place.rank && place.rank < place.size &&
                     place.size <= COMM_MAX_RANKS);
    return place;
}

Message encode_refusal(const Error& cause) {
    Writer body;
    body.put<int32_t>(cause.status()).put_text(std::string_view(cause.what()).substr(0, longest_cause));
    return Notice{.kind = Notice::Kind::refusal, .body = body.message()}.encode();
}

Error decode_refusal(Bytes body) {
    Reader reader(body);
    const auto status = reader.get<int32_t>();
    require_protocol(status > COMM_OK && status <= COMM_ERR_UNSUPPORTED);
    return {static_cast<comm_status_t>(status), "{}", printable(reader.get_text(), longest_cause)};
}

}  // namespace comm::join
