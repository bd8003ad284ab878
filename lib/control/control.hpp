#pragma once

#include <set>

#include "lib/control/hang_detector.hpp"
#include "lib/control/shrink_agreement.hpp"
#include "lib/job/connection_manager.hpp"

namespace comm {

// A communicator's dealings with the other ranks outside its links: it makes links, learns of and floods failures,
// explains stalls, and says farewell. It stays connected to the ranks at distances of ±2^k, so that every death is
// seen and every flood gets through. Any thread may call it.
class Control final : Job::Subscriber {
public:
    Control(CommInfo info, const FlightRecorder& recorder);
    Control(const Control&) = delete;
    Control& operator=(const Control&) = delete;
    ~Control();

    [[nodiscard]] const CommInfo& info() const { return info_; }
    // Rings when a link is ready or the communicator breaks.
    [[nodiscard]] const Doorbell& doorbell() const { return doorbell_; }

    // Null while it is being made. For the thread that runs calls.
    Link* link(Lane lane, int peer) {
        Link* const made = existing_link(lane, peer);
        if (made == nullptr) want_link(lane, peer);
        return made;
    }
    Link* existing_link(Lane lane, int peer) {
        return connections_.find(lane, peer).link.load(std::memory_order_acquire);
    }
    [[nodiscard]] const char* transport_to(int peer);
    void halt_links();

    [[nodiscard]] bool broken() const { return broken_.load(std::memory_order_acquire); }
    [[nodiscard]] Error cause() const { return {cause_.status, "{}", cause_.text}; }  // once broken
    // Breaks the communicator on every rank, unless it is broken already.
    void fail(const Error& error);
    // The same for what may be only the echo of a failure at `peer`, which is asked first.
    void fail_unless_explained(int peer, const Error& error);
    // Fails the communicator, and ends a shrink of it that has reached `elect_survivors`.
    void abort();
    // Gives a failure that may be on its way the time to arrive.
    void await_failure(Duration wait);
    // Fails if a rank has left before making call `number`.
    void check_attendance(uint64_t number) {
        if (number > last_attended_.load()) fail_for_absence();
    }

    // Asks the peers of a wait which call they are in, and fails the communicator if one has left.
    void question(std::span<const int> peers, const std::string& activity, Time polled, Duration patience);
    // See HangDetector.
    void stall(std::vector<int> peers, std::string activity, Duration patience);
    void resume();
    [[nodiscard]] std::string blame(std::vector<int> peers, bool in_collective);

    // Waits briefly for `peers` to say that they made this rank's calls too, and returns those that have not.
    std::vector<int> unconfirmed(std::vector<int> peers, Duration wait);
    // The peers that are still there and may lack some of what this rank sent. Only while no call runs.
    std::vector<int> undelivered();
    // Tells the other ranks that this one is gone for good, in which it waits for at most `timeout`.
    void leave(Duration timeout);

    // On a broken communicator whose calls have ended.
    Survivors elect_survivors(Duration timeout);

    // While the survivors' communicator is being set up, an abort of the old one is meant for it too.
    class Succession {
    public:
        Succession(Control& old, Control& successor);
        Succession(const Succession&) = delete;
        Succession& operator=(const Succession&) = delete;
        ~Succession();

    private:
        Control& old_;
    };

private:
    struct Departure {
        Record last;
        Time heard;
    };

    void on_letter(int member, const ControlMessage& letter) override;
    void on_loss(int member, const Loss& loss) override;
    void on_trouble(const Error& error) override;
    void tick(Poller& poller) override;

    void hear(int peer, const Failure& failure);
    void hear(int peer, const LinkSetup& news);
    void hear(int peer, const StatusQuery& question);
    void hear(int peer, const StatusReport& report);
    void hear(int peer, const Vote& vote);

    void want_link(Lane lane, int peer);
    void break_with(const Error& error);
    void break_for_abort();
    void abort_shrink();
    void break_for_departure(int peer, std::string_view call);
    void fail_for_absence();
    void break_for_absence();

    CommInfo info_;
    const FlightRecorder& recorder_;
    Doorbell doorbell_;
    ConnectionManager connections_;
    HangDetector hang_detector_;
    ShrinkAgreement agreement_;

    std::atomic<bool> broken_{false};
    Failure cause_{COMM_OK, {}};
    std::set<int> watched_;  // neighbours and linked peers, which watch this rank too and will say farewell to it
    std::map<int, Departure> departed_;
    std::set<int> unreachable_;
    std::atomic<uint64_t> last_attended_{UINT64_MAX};  // the last call that every departed rank made
    bool left_ = false;
    bool shrinking_ = false;
    bool shrink_aborted_ = false;
    Control* successor_ = nullptr;  // of the same job, and so under the same lock
};

}  // namespace comm
