// The bootstrap's protocol. The server speaks first, so that no byte ever goes to another program's port.
// This layout outlives wire versions, which is how ranks of different versions come to name each other.
#pragma once

#include <string>

#include "lib/base/clock.hpp"
#include "lib/base/wire.hpp"
#include "lib/net/address_list.hpp"

namespace comm::bootstrap {

constexpr size_t longest_payload = 16 * kib;
constexpr size_t longest_text = 2 * kib;
constexpr size_t longest_client_hello = longest_payload + longest_text;

// Client to server, once the server's hello has shown that it is of the client's job.
struct ClientHello {
    uint64_t job = 0;
    uint64_t nonce = 0;  // random, and the same each time that one init call reconnects
    uint32_t version = wire_version;
    int rank = 0;
    int size = 0;
    Duration timeout{};
    std::string process;  // as in "node07, pid 4411"
    Message payload;      // the rank's part of the allgather
};

// Server to client, any number of `wait` and then one of the others. `success` follows a `fetch` that has failed.
struct Reply {
    enum class Kind : uint8_t {
        wait,   // `text` says for whom
        retry,  // the same, from a server that has no descriptor to spare for this client
        failure,
        success,
        seed,   // the same, to a client that is to relay the payloads to others
        fetch,  // `payloads` is a RelayAddress, where the client gets them, and then it relays them too
    };
    Kind kind = Kind::wait;
    comm_status_t status = COMM_OK;
    std::string text = {};
    // In rank order. After each come the octets of the address that it came from, or zeros for the server's host.
    Bytes payloads = {};
};

// Client to server, as the receipt for a `seed` or `fetch`. Without a port it says that the fetch has failed.
struct RelayAddress {
    uint64_t secret = 0;  // which a rank must show there
    uint16_t port = 0;
    uint16_t unused = 0;
    AddressList addresses = {};  // loopback goes without saying
};

// How long a client waits before it reconnects, such that the server sees a few thousand a second at most.
constexpr Duration retry_interval(int size) {
    return std::chrono::milliseconds(100) + size * std::chrono::microseconds(250);
}

// This process, for `ClientHello::process`.
std::string this_process();

// Sent on accepting a connection. It shows half of the job's identity; a client must know all of it.
Message server_hello(uint64_t job);
Message encode(const ClientHello& hello);
Message encode(const Reply& reply);

// These take any bytes, and throw for those that are not such a message.
ClientHello decode_client_hello(Bytes message);
Reply decode_reply(Bytes message);

}  // namespace comm::bootstrap
