#pragma once

#include <stop_token>

#include "lib/communicator/engine.hpp"
#include "lib/join/membership.hpp"

// The structure behind comm_t, so that a handle is simply a pointer to a communicator.
struct comm_communicator {};

namespace comm {

class Communicator final : public comm_communicator {
public:
    // Of a job that a grow begins.
    struct Lineage {
        int members;  // the ranks from there on are newcomers
        join::Membership membership;
        std::string name = {};  // of the parent
        std::optional<Duration> set_up_timeout = {};
    };

    // The first communicator of a job. It calls `allgather` exactly once, even on a rank that cannot go on, so that the
    // others learn why.
    static std::unique_ptr<Communicator> init(int rank, int size, const Allgather& allgather, const Settings& settings,
                                              const std::stop_token& cancelled = {},
                                              const std::optional<Lineage>& lineage = {});
    static std::unique_ptr<Communicator> join(const Settings& settings, const std::stop_token& cancelled);

    // Decides which processor a call is for and whether it is ordered on its stream, and refuses what cannot work.
    void place(Call& call) {
        if (stream_queue_ || is_on_gpu(call.input_hold.get()) || is_on_gpu(call.output_hold.get()))
            place_with_gpu(call);
        if ((call.input.size() | call.output.size()) >= Region::smallest_transient) give_regions(call);
    }

    // Null for COMM_NO_COLOR.
    std::unique_ptr<Communicator> split(int color, int key, const Settings& settings);
    std::unique_ptr<Communicator> shrink(const Settings& settings);
    // `ranks` ascend, and include this one. It neither uses nor breaks this communicator's calls.
    std::unique_ptr<Communicator> shrink_to(std::vector<int> ranks, const Settings& settings);
    // These two return once no kernel of the communicator's can write to a buffer any more.
    void abort();
    void revoke();
    // Breaks the communicator for a failure of this rank, which happened `where`.
    void fail(const Error& error, const char* where);
    // Waits until this rank could leave. Throws if a call that had returned turns out to have failed.
    void flush();
    // The same, and then it leaves in good order.
    void close();

    [[nodiscard]] int rank() const { return info().rank; }
    [[nodiscard]] int size() const { return info().size(); }
    [[nodiscard]] const CommInfo& info() const { return control_.info(); }
    [[nodiscard]] const Settings& settings() const { return settings_; }
    [[nodiscard]] Engine& engine() { return engine_; }
    [[nodiscard]] Control& control() { return control_; }
    // Null without a device.
    [[nodiscard]] gpu::StreamQueue* stream_queue() const { return stream_queue_.get(); }
    // Null if its collectives use only links.
    [[nodiscard]] segment::Ring* ring() const { return ring_.get(); }
    // In a forked child, which has none of its threads or descriptors.
    [[nodiscard]] bool inherited() const { return generation_ != fork_generation(); }

    // Expires as it is destroyed.
    [[nodiscard]] std::weak_ptr<void> lifetime() const { return lifetime_; }

    // Where its ranks came from, with -1 for a newcomer. Empty after init.
    [[nodiscard]] std::span<const int> parent_ranks() const { return parent_ranks_; }
    [[nodiscard]] std::optional<uint64_t> parent_completed() const { return parent_completed_; }

    Communicator(CommInfo info, const Settings& settings);
    ~Communicator();

private:
    friend class Grow;

    // What a rank brings to the set-up of rings.
    struct RingOffer {
        segment::RingAddress address;
        Place place;
    };
    struct SplitChoice;

    [[nodiscard]] Engine make_engine();
    [[nodiscard]] std::unique_ptr<Communicator> make_part(uint64_t id, std::vector<int> ranks, std::string name,
                                                          const Settings& settings) const;
    void expect_part(uint64_t id) const;
    void give_up_part(uint64_t id, comm_status_t status, const Error& cause) const;
    [[nodiscard]] std::vector<int> ranks_of_part(int color, std::span<const SplitChoice> all) const;
    void synchronize();
    void open_segment();
    [[nodiscard]] RingOffer offer_ring(const Settings& settings, std::unique_ptr<segment::Ring>& ring) const;
    void exchange_rings();
    void use_ring(std::unique_ptr<segment::Ring> ring, std::span<const RingOffer> offers);
    void allgather(CallKind kind, Bytes mine, MutableBytes all);
    std::unique_ptr<Communicator> begin_shrunk(Communicator& part);
    void set_up_alone();
    void publish_job();
    void forget_set_up_traffic();
    void break_off();
    void drain();
    void open_device();
    void stop_following_graphs();
    bool await_replays(Time deadline);
    void follow_graphs() noexcept;
    void place_with_gpu(Call& call);
    void give_regions(Call& call);

    std::shared_ptr<void> lifetime_ = std::make_shared<char>();
    Settings settings_;
    unsigned generation_ = fork_generation();
    FlightRecorder recorder_;
    std::unique_ptr<gpu::StreamQueue> stream_queue_;  // outlives the links, whose network cards may write its frames
    std::shared_ptr<segment::Segment> segment_;       // of the job; null if this process has none
    join::Membership membership_;
    std::stop_source aborts_;  // for a grow, whose communicators belong to other jobs
    Place place_;
    std::unique_ptr<segment::Ring> ring_;
    Control control_;
    Engine engine_;
    std::vector<int> parent_ranks_;
    std::optional<uint64_t> parent_completed_;
    uint64_t splits_ = 0;
    uint64_t grows_ = 0;
    bool may_be_outgrown_ = false;
    bool shrunk_ = false;
};

}  // namespace comm
