#include "bootstrap/guest.hpp"

#include <thread>

#include "bootstrap/host.hpp"
#include "bootstrap/messages.hpp"
#include "bootstrap/search.hpp"
#include "lib/base/system.hpp"
#include "lib/net/socket.hpp"

namespace comm::meeting {
namespace {

using namespace std::chrono_literals;

// The host's verdict on a timeout names the absent, so a guest that has reached it waits a little longer than it does.
constexpr Duration grace = 3s;

class Guest {
public:
    Guest(const Invitation& invitation, Bytes card, Duration timeout, const Log& log)
        : log_(log),
          timeout_(timeout),
          pause_(pause_between_visits(invitation.size)),
          must_host_(invitation.rank == 0 && !invitation.venue.open),
          search_(invitation.venue),
          greeting_(Line::share(encode(Greeting{.job = invitation.venue.job,
                                                .visit = random_number(),
                                                .rank = invitation.rank,
                                                .size = invitation.size,
                                                .timeout = timeout,
                                                .process = this_process(),
                                                .card = {card.begin(), card.end()}}))) {}

    void attend(MutableBytes all) {
        while (!visit(find_host(), all)) std::this_thread::sleep_for(pause_);
    }

private:
    Line find_host() {
        for (Duration patience = 1ms;; patience = std::min(patience * 3 / 2, pause_)) {
            if (must_host_) try_to_host();
            if (std::optional<Line> line = search_.round(std::min(Clock::now() + patience, deadline_))) {
                if (Clock::now() < deadline_) return std::move(*line);
            }
            const std::string absence = fmt::format("{} has not come, has failed, or cannot be reached ({})",
                                                    search_.venue().host, search_.findings());
            if (Clock::now() >= deadline_) throw timed_out(absence);
            if (!search_.resolved() && !std::exchange(warned_of_name_, true)) {
                log_(LogLevel::warn, "{}; init keeps trying", search_.findings());
            }
            remark(absence);
        }
    }

    void try_to_host() {
        for (;; std::this_thread::sleep_for(20ms)) {
            try {
                host_ = Host::open(search_.venue().ports, search_.venue().job);
                break;
            } catch (const Error&) {
                if (Clock::now() - started_ >= std::min(handover, timeout_ / 2)) throw;
            }
        }
        // If another process hosts this meeting, going to it exposes the second claim to rank 0.
        if (!host_) return;
        must_host_ = false;
        log_(LogLevel::info, "the ranks meet on port {}", host_->port());
        search_ = Search({.job = search_.venue().job, .names = this_machine(), .ports = {host_->port()}, .open = true});
    }

    // False if this rank must dial again.
    bool visit(Line line, MutableBytes all) {
        keep_alive(line.socket(), Settings{}.keep_alive);
        line.queue(greeting_);
        for (bool admitted = false;;) {
            std::optional<Message> message;
            try {
                line.flush();
                message = line.receive(all.size() + 2 * longest_text);
            } catch (const Error& error) {
                if (!admitted) return false;
                throw Error(COMM_ERR_PEER_LOST, "{}, where the ranks meet, died or left during init ({})",
                            search_.venue().host, error.what());
            }
            if (!message) {
                await(line, admitted);
                continue;
            }
            const Reply reply = decode_reply(*message);
            if (reply.kind == Reply::Kind::failure) throw Error(reply.status, "{}", reply.text);
            if (reply.kind == Reply::Kind::cards) {
                if (reply.cards.size() != all.size()) throw Error(COMM_ERR_SYSTEM, "the ranks' cards came cut short");
                copy_bytes(all, reply.cards);
                return true;
            }
            admitted = true;
            note_life();
            remark(reply.text);
            if (reply.kind == Reply::Kind::come_back) {
                search_.settle();
                return false;
            }
        }
    }

    void await(const Line& line, bool admitted) {
        const Time deadline = admitted ? deadline_ : deadline_ + grace;
        if (Clock::now() >= deadline) {
            throw timed_out(fmt::format("{}, where the ranks meet, is frozen or cut off", search_.venue().host));
        }
        pollfd wakeup = line.wakeup();
        sleep_on({&wakeup, 1}, deadline);
        if (admitted && wakeup.revents != 0) note_life();
    }

    void note_life() { deadline_ = Clock::now() + timeout_ + pause_ + grace; }

    void remark(const std::string& absence) {
        if (Clock::now() - started_ < 1min || std::exchange(warned_of_delay_, true)) return;
        log_(LogLevel::warn, "init has waited for a minute: {}", absence);
    }

    [[nodiscard]] Error timed_out(const std::string& cause) const {
        return {COMM_ERR_TIMEOUT, "init timed out after {:g} s: {}", to_seconds(timeout_), cause};
    }

    const Log& log_;
    Duration timeout_;
    Duration pause_;
    bool must_host_;
    std::unique_ptr<Host> host_;
    Search search_;
    Line::Outgoing greeting_;
    Time started_ = Clock::now();
    Time deadline_ = started_ + timeout_;
    bool warned_of_name_ = false;
    bool warned_of_delay_ = false;
};

}  // namespace

void attend(const Invitation& invitation, Bytes mine, MutableBytes all, Duration timeout, const Log& log) {
    Guest(invitation, mine, timeout, log).attend(all);
}

}  // namespace comm::meeting
