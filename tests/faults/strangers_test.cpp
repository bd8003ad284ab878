// Whatever else connects to a rank's port. Strangers at the rendezvous are in tests/bootstrap.
#include <arpa/inet.h>
#include <unistd.h>

#include "lib/job/control_message.hpp"
#include "lib/job/peer_table.hpp"
#include "tests/faults/faults.hpp"

using namespace faults;

TEST_SUITE_BEGIN("strangers");

namespace {

comm::PeerInfo card_of(std::span<std::byte> cards, int rank) {
    const auto sleeve =
        comm::load<comm::PeerInfoEnvelope>(cards.subspan(static_cast<size_t>(rank) * sizeof(comm::PeerInfoEnvelope)));
    return comm::load<comm::PeerInfo>(comm::bytes_of(sleeve.contents));
}

int call_at(uint16_t port, comm::Bytes words) {
    const int stranger = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const sockaddr_in where{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    REQUIRE(connect(stranger, reinterpret_cast<const sockaddr*>(&where), sizeof where) == 0);
    REQUIRE(write(stranger, words.data(), words.size()) == std::ssize(words));
    return stranger;
}

// Visits the port of one rank, as each kind of stranger.
class Visits {
public:
    Visits(std::span<std::byte> cards, int rank)
        : port_(card_of(cards, rank).member.port),
          greeting_{.token = card_of(cards, 0).token, .from = rank == 0 ? 1U : 0U, .to = static_cast<uint32_t>(rank)} {}

    void pay(int silent) {
        constexpr std::string_view request = "GET / HTTP/1.1\r\n\r\n";
        for (int i = 0; i < silent; ++i) call_at(port_, {});
        call_at(port_, comm::bytes_of(greeting_).first(12));
        close(call_at(port_, {}));
        refused_.push_back(call_at(port_, std::as_bytes(std::span(request))));
        greet([](comm::Greeting& greeting) { ++greeting.token; });
        greet([](comm::Greeting& greeting) { ++greeting.version; });
        greet([](comm::Greeting& greeting) { greeting.from = COMM_MAX_RANKS; });
    }

    void check_that_none_was_answered() const {
        for (const int stranger : refused_) {
            char answer = 0;
            CHECK(read(stranger, &answer, 1) <= 0);
        }
    }

private:
    void greet(void (*change)(comm::Greeting&)) {
        comm::Greeting greeting = greeting_;
        change(greeting);
        refused_.push_back(call_at(port_, comm::bytes_of(greeting)));
    }

    uint16_t port_;
    comm::Greeting greeting_;
    std::vector<int> refused_;
};

}  // namespace

TEST_CASE("silence, HTTP, another job and another wire version at a rank's port harm nothing, in init or later") {
    run_on_each_transport({.size = 3}, [](Process& self) {
        Comm comm;
        std::optional<Visits> visits;
        REQUIRE_OK(comm.init(
            self, [&](std::span<std::byte> cards) { visits.emplace(cards, (self.rank + 1) % self.size).pay(3); }));
        REQUIRE_OK(sum(comm));
        visits->pay(self.rank == 0 ? 300 : 3);  // more than a rank keeps
        Comm part;
        part.copy(comm, nullptr);
        exercise(part);
        visits->check_that_none_was_answered();
        REQUIRE_OK(comm_barrier(comm));
        REQUIRE_OK(part.destroy());
        REQUIRE_OK(comm.destroy());
    });
}

TEST_CASE("a rank whose card has another wire version is named by every rank") {
    harness::run_processes({.size = 3}, [](Process& self) {
        Comm comm;
        const auto change_version = [](std::span<std::byte> cards) {
            cards[2 * sizeof(comm::PeerInfoEnvelope)] = std::byte{99};
        };
        REQUIRE_ERROR(comm.init(self, change_version), COMM_ERR_MISMATCH, "rank 2 speaks wire version 99");
    });
}

TEST_SUITE_END();
