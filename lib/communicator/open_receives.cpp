// Decides which standing receives are waits. Nothing tells the driver when a thread begins to wait, so it looks.
#include "lib/communicator/engine.hpp"

namespace comm {

// Says whether it has ended any task.
bool Engine::watch_open_receives(Time now) {
    if (quiescing_) {
        // They stay in a kernel's count of the host's receives, since they have put its tallies out of step.
        p2p_.cancel_standing(completed_);
        const bool any = !completed_.empty();
        const Error error =
            Error::literal(COMM_ERR_ABORTED, "comm_destroy or comm_flush has cancelled a standing receive");
        if (timeline_) timeline_->moved(completed_);
        for (Task* const task : completed_) {
            --unfinished_;
            task->owned.reset();
            task->done = true;
            std::exchange(task->request, nullptr)->finish_one(&error, nullptr, callbacks_);
        }
        completed_.clear();
        if (any) return true;
    }
    if (now < next_look()) return false;
    const Duration timeout = timeout_;
    next_survey_ = now + std::clamp<Duration>(timeout / 16, 1ms, 100ms);
    // A wait lingers, for the sake of a thread that waits in a loop, but it must have lasted until its timeout.
    const auto awaited = [&](const Task& task, Time since) {
        if (!task.request || task.request.get() == callers_request_) return true;
        return attention_to(task, now) != Attention::none &&
               (now < since + timeout || task.request->awaited_until() >= since + timeout);
    };
    if (p2p_.survey(now, awaited)) of_any_.note();
    return false;
}

Time Engine::next_look() const {
    if (!p2p_.listening()) return watchdog_.due();
    return waiting() ? std::min(watchdog_.due(), next_survey_) : next_survey_;
}

}  // namespace comm
