#pragma once

#include <array>
#include <functional>
#include <memory>
#include <mutex>

#include "lib/transport/link.hpp"
#include "lib/transport/replay_buffer.hpp"

namespace comm {

// A link that outlives its *path*, the transport's link beneath it. When the path fails, this one stands still instead
// of throwing, until it is given another, of any transport. It then goes on from the last byte that the peer has.
//
// A change of path takes three steps at each end: `suspend`, then `seal` once the peer has suspended too, then `resume`
// with what the peer's `seal` returned. Another thread than the link's user may take them.
class ResumableLink final : ByteStream, ZeroCopy, public Link {
public:
    // `on_failure` is called when a path fails, and must not call back.
    ResumableLink(std::unique_ptr<Link> path, std::function<void()> on_failure);

    void arm(Interest interest, Poller& poller) override;
    void disarm() override;

    // Looks for a failure that the link's user has not met, perhaps because it is in no call.
    void check();
    // Why the path must be replaced, until it has been.
    [[nodiscard]] std::optional<Error> failure();
    // Stops sending. What has arrived can still be read.
    void suspend(std::optional<Error> cause = {});
    // Returns how many bytes of the stream have arrived. The old path brings no more.
    uint64_t seal();
    void resume(std::unique_ptr<Link> path, uint64_t peer_has);
    // Sends more of what the peer lacked, and says whether that is all.
    bool replay();
    // No other path will come, so from now on a call that a failure holds up gets that failure.
    void make_final();
    // How many paths in a row have failed without bringing the peer a byte.
    [[nodiscard]] int fruitless_paths();
    [[nodiscard]] Backlog backlog();

private:
    struct Path {
        std::unique_ptr<Link> link;
        uint64_t sent_before = 0;  // on earlier paths
        uint64_t received_before = 0;
        std::optional<uint64_t> received_end = {};  // once it is sealed
    };

    size_t send(Bytes head, Bytes body) override;
    bool acknowledged() override;
    Bytes peek(size_t least, size_t wanted) override;
    void consume(size_t bytes) override;
    size_t receive(MutableBytes into) override { return receive_any(into, nullptr); }

    size_t send(Bytes head, Bytes body, Region* region) override;
    Ticket ticket() override;
    bool completed(Ticket ticket) override;
    size_t receive(MutableBytes into, Region& region) override { return receive_any(into, &region); }
    uint64_t consumed() override;
    void expect(const Expectation& expectation) override;
    void revoke() noexcept override;
    bool reaches(Region& region) override;
    Ahead look_ahead(Region& region) override;

    [[nodiscard]] Link& path() const { return *paths_.back().link; }
    [[nodiscard]] ZeroCopy* direct() const;
    template <class Step>
    auto attempt(Step step);
    void note_no_progress() const;

    size_t send_any(Bytes head, Bytes body, Region* region, bool in_place);
    size_t write(Bytes head, const ReplayBuffer::Run& body);
    bool can_send();
    void trim();
    // Asking a socket what the peer has costs a system call. A direct path's many peers must each cost little memory.
    [[nodiscard]] size_t trim_interval() const { return direct() != nullptr ? 4 * kib : 64 * kib; }

    Link& source();
    Bytes peek_source(size_t wanted);
    size_t receive_any(MutableBytes into, Region* region);
    void pass_on(Expectation expectation) const;

    std::function<void()> on_failure_;
    std::mutex mutex_;
    std::deque<Path> paths_;  // the last is in use, and the others have bytes that are still unread
    bool suspended_ = false;
    bool final_ = false;
    std::optional<Error> failure_;
    int fruitless_paths_ = 0;

    ReplayBuffer unacknowledged_;
    uint64_t written_ = 0;  // to the paths; short of the buffer's end only during a replay
    uint64_t next_trim_ = 0;
    Ticket ticket_ = 0;             // the end of the last body that was sent in place
    bool body_unfinished_ = false;  // that body

    uint64_t taken_ = 0;  // from the paths
    std::deque<Expectation> expectations_;
    bool path_knows_expectations_ = true;
    // A head or an element that arrived in parts.
    std::array<std::byte, longest_head> joint_{};
    size_t joint_size_ = 0;
};

}  // namespace comm
