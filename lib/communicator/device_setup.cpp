// A communicator's GPU: its set-up, and its graphs.
#include "lib/communicator/communicator.hpp"

namespace comm {

// Ranks without a device take part in the probes of those that have one.
void Communicator::open_device() {
    const auto exchange = [this](Bytes mine, MutableBytes all) { allgather(CallKind::probe, mine, all); };
    try {
        auto proxy = settings_.device < 0 ? nullptr : std::make_unique<gpu::Proxy>(settings_.device, size());
        gpu::Tiers tiers(control_, settings_, proxy.get(), segment_, exchange);
        forget_set_up_traffic();
        engine_.plan_for(tiers.gpus());
        if (proxy) stream_queue_ = engine_.make_stream_queue(settings_, std::move(proxy), std::move(tiers));
    } catch (...) {
        fail(current_error(), "to set up its GPU");
        throw engine_.failure();
    }
}

void Communicator::place_with_gpu(Call& call) {
    // Without CUDA, the only GPU memory that it can know is the pool's.
    if (!stream_queue_) {
        throw Error(COMM_ERR_ARGUMENT,
                    "a buffer is on a GPU, but the communicator has no device (choose one before init)");
    }
    stream_queue_->launcher().place(call);
}

// From here on the engine falls idle once the replays that have been launched are over.
void Communicator::stop_following_graphs() {
    if (!stream_queue_) return;
    try {
        const std::scoped_lock lock(stream_queue_->launcher().mutex());
        if (!control_.broken()) stream_queue_->launcher().mark_replays();
    } catch (...) {
        fail(current_error(), "to wait for its graphs");
    }
    stream_queue_->ignore_graphs(true);
}

// The same without a kernel. Says whether they were over by the deadline.
bool Communicator::await_replays(Time deadline) {
    if (!stream_queue_ || !stream_queue_->launcher().has_graphs()) return true;
    try {
        for (; !stream_queue_->workspace().at_rest(); std::this_thread::sleep_for(1ms)) {
            if (control_.broken() || Clock::now() >= deadline) return false;
        }
    } catch (const Error&) {
        return false;
    }
    engine_.catch_up();
    stream_queue_->ignore_graphs(true);
    return true;
}

void Communicator::follow_graphs() noexcept {
    if (!stream_queue_) return;
    stream_queue_->ignore_graphs(false);
    if (stream_queue_->launcher().has_graphs()) engine_.submit_launched({});
}

}  // namespace comm
