#pragma once

#include "lib/job/comm_info.hpp"

namespace comm {

// One end's attempt to make a link, or a new path for one. Both ends go through the same transports and stages, and
// tell each other of each. On a failure at either end, both take the next transport.
class LinkAttempt {
public:
    struct Goal {
        int peer;
        Lane lane;
        uint32_t epoch;
        std::vector<Transport*> transports;  // the same at both ends
        Pairing::Purpose purpose;
        const Transport* shunned = nullptr;  // which this end refuses, since its paths keep failing
    };

    LinkAttempt(const CommInfo& info, Waker& waker, Goal goal) : info_(info), waker_(waker), goal_(std::move(goal)) {}

    void on_setup(const LinkSetup& setup);
    // Does what can be done now, and returns when to call again.
    Time advance();
    void send(LinkSetup::Stage stage, Message detail = {}) const;

    // By both ends.
    [[nodiscard]] bool proven() const { return link_ && proven_by_peer_; }
    [[nodiscard]] bool exhausted() const { return index_ >= goal_.transports.size(); }
    // An end's own failure may only echo its peer's death or broken communicator, so it is the peer's word that counts,
    // unless this end lacks memory or descriptors.
    [[nodiscard]] bool hopeless() const { return given_up_by_peer_ || starved_ || goal_.transports.empty(); }
    [[nodiscard]] Pairing::Purpose purpose() const { return goal_.purpose; }
    // Why transports have failed, each after a semicolon.
    [[nodiscard]] const std::string& reasons() const { return reasons_; }

    // Once it is proven.
    [[nodiscard]] Transport& transport() const { return *goal_.transports[index_]; }
    std::unique_ptr<Link> take_link() { return std::move(link_); }

private:
    void prepare();
    void prove();
    template <class Action>
    void try_stage(Action action);
    void give_up(int failed_on, std::string_view reason);

    const CommInfo& info_;
    Waker& waker_;
    Goal goal_;
    uint8_t index_ = 0;
    std::unique_ptr<Handshake> handshake_;
    std::unique_ptr<Link> link_;
    std::optional<Time> proving_since_;
    bool overdue_ = false;
    bool overdue_at_peer_ = false;
    bool proven_by_peer_ = false;
    bool given_up_by_peer_ = false;
    bool starved_ = false;  // on its last transport
    std::string reasons_;
};

}  // namespace comm
