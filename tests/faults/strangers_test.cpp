// Whatever else connects to a rank's port. The bootstrap server's port is tested in tests/bootstrap.
#include <arpa/inet.h>
#include <unistd.h>

#include "lib/job/peer_table.hpp"
#include "lib/net/connector.hpp"
#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("strangers");

namespace {

comm::PeerInfo info_of(std::span<std::byte> infos, int rank) {
    const auto envelope =
        comm::load<comm::PeerInfoEnvelope>(infos.subspan(static_cast<size_t>(rank) * sizeof(comm::PeerInfoEnvelope)));
    return comm::load<comm::PeerInfo>(comm::bytes_of(envelope.contents));
}

int connect_and_send(uint16_t port, comm::Bytes bytes) {
    const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const sockaddr_in where{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    REQUIRE(connect(descriptor, reinterpret_cast<const sockaddr*>(&where), sizeof where) == 0);
    REQUIRE(write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes));
    return descriptor;
}

// A hello as it travels, after its length. The library exports no code that would write it.
struct [[gnu::packed]] FramedHello {
    uint32_t length = sizeof magic + sizeof(comm::PeerHello);
    uint64_t magic = 0x006d6d6f6362696c;
    std::array<std::byte, sizeof(comm::PeerHello)> hello;
};

FramedHello framed(const comm::PeerHello& hello) {
    return {.hello = std::bit_cast<decltype(FramedHello::hello)>(hello)};
}

// Connections to the port of one rank, of each kind that it must not take for a peer's.
class ForeignConnections {
public:
    ForeignConnections(std::span<std::byte> infos, int rank)
        : port_(info_of(infos, rank).member.port),
          hello_{.token = info_of(infos, 0).token, .from = rank == 0 ? 1U : 0U, .to = static_cast<uint32_t>(rank)} {}

    void open(int silent) {
        constexpr std::string_view request = "GET / HTTP/1.1\r\n\r\n";
        for (int i = 0; i < silent; ++i) connect_and_send(port_, {});
        connect_and_send(port_, comm::bytes_of(framed(hello_)).first(12));
        close(connect_and_send(port_, {}));
        refused_.push_back(connect_and_send(port_, std::as_bytes(std::span(request))));
        send_hello([](comm::PeerHello& hello) { ++hello.token; });
        send_hello([](comm::PeerHello& hello) { ++hello.version; });
        send_hello([](comm::PeerHello& hello) { hello.from = COMM_MAX_RANKS; });
    }

    void check_that_none_was_answered() const {
        // A valid hello is answered, so the others were refused for what was changed in them.
        const int valid = connect_and_send(port_, comm::bytes_of(framed(hello_)));
        char first = 0;
        CHECK(read(valid, &first, 1) == 1);
        close(valid);
        for (const int descriptor : refused_) {
            char answer = 0;
            CHECK(read(descriptor, &answer, 1) <= 0);
        }
    }

private:
    void send_hello(void (*change)(comm::PeerHello&)) {
        comm::PeerHello hello = hello_;
        change(hello);
        refused_.push_back(connect_and_send(port_, comm::bytes_of(framed(hello))));
    }

    uint16_t port_;
    comm::PeerHello hello_;
    std::vector<int> refused_;
};

}  // namespace

TEST_CASE("silence, HTTP, another job and another wire version at a rank's port harm nothing, in init or later") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        Comm comm;
        std::optional<ForeignConnections> foreign;
        REQUIRE_OK(comm.init(
            self, [&](std::span<std::byte> infos) { foreign.emplace(infos, (self.rank + 1) % self.size).open(3); }));
        REQUIRE_OK(sum(comm));
        foreign->open(self.rank == 0 ? 300 : 3);  // more than a rank keeps
        Comm part;
        part.copy(comm, nullptr);
        exercise(part);
        foreign->check_that_none_was_answered();
        REQUIRE_OK(comm_barrier(comm));
        REQUIRE_OK(part.destroy());
        REQUIRE_OK(comm.destroy());
    });
}

TEST_CASE("a rank that announces another wire version is named by every rank") {
    harness::run_processes({.size = 3}, [](Process& self) {
        Comm comm;
        const auto change_version = [](std::span<std::byte> infos) {
            infos[2 * sizeof(comm::PeerInfoEnvelope)] = std::byte{99};
        };
        REQUIRE_ERROR(comm.init(self, change_version), COMM_ERR_MISMATCH, "rank 2 speaks wire version 99");
    });
}

TEST_SUITE_END();
