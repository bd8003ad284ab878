#pragma once

#include <list>
#include <map>

#include "lib/base/descriptor.hpp"
#include "lib/base/log.hpp"
#include "lib/job/control_message.hpp"
#include "lib/job/peer_table.hpp"
#include "lib/net/poller.hpp"

namespace comm {

// The end of an attempt to connect two members, by either of them.
struct Introduction {
    int member;
    uint64_t key;
    Descriptor socket;  // empty if this member's dial failed
    std::string failure;
    bool refused = false;  // nothing listens at the member's port any more, so it has exited
};

// Makes and accepts the job's TCP connections. A member's addresses are tried side by side: the caller greets on each,
// and confirms the first on which the right member answers. Strangers cost a descriptor until they speak or crowd.
class Connector {
public:
    Connector(const Settings& settings, const Log& log, const PeerTable& peer_table);

    [[nodiscard]] uint16_t port() const;
    void dial(int member, uint64_t key);
    // Whether a control connection with the member is in the making.
    [[nodiscard]] bool greeting(int member) const;

    void prepare(Poller& poller) const;
    // Throws if this process cannot take connections, which it then refuses for a while.
    void serve(const Poller& poller, std::vector<Introduction>& ended);

private:
    struct Line {
        enum class Stage : uint8_t { connecting, awaiting_answer, awaiting_greeting, awaiting_confirmation };

        Descriptor socket;
        Stage stage;
        Address address{};
        Greeting heard{};
        size_t heard_bytes = 0;
    };
    struct Dial {
        Greeting greeting;
        std::vector<Address> untried;
        Time next_try;
        std::list<Line> lines{};
        std::string failures{};
        bool refused = false;
        bool unreachable = false;
    };

    [[nodiscard]] std::vector<Address> addresses_of(int member) const;
    void try_next_address(Dial& dial);
    bool advance(Dial& dial, const Poller& poller, std::vector<Introduction>& ended);
    bool advance_caller(Line& line, const Greeting& greeting);
    bool advance_callee(Line& line, std::vector<Introduction>& ended);
    void note_failure(Dial& dial, const Address& address, int code) const;
    void accept();
    bool evict_stranger(size_t allowed);

    const Log& log_;
    const PeerTable& peer_table_;
    Duration keep_alive_;
    Descriptor listener_;
    Time deaf_until_;
    std::vector<Address> own_addresses_;
    std::map<int, Address> proven_;
    std::list<Dial> dials_;
    std::list<Line> accepted_;
};

}  // namespace comm
