// A GPU's queue of work. It runs work late, and lets kernels overtake all that they are not ordered after.
#include <pthread.h>

#include <algorithm>

#include "tests/gpu/driver/standin.hpp"

namespace standin {
namespace {

using namespace std::chrono_literals;

// What it held goes with it, and may be a graph's last reference to something.
void finish(Gpu& gpu, const Mark& work) {
    *work = {.done = true};
    --gpu.unfinished;
    gpu.may_have_ready = true;
    changed().notify_all();
}

class QueueRunner {
public:
    explicit QueueRunner(Gpu& gpu) : gpu_(gpu) {}

    [[noreturn]] void run() {
        pthread_setname_np(pthread_self(), "stand-in gpu");
        Lock held = lock();
        for (auto pause = 20us;;) {
            if (kernels_.empty() && !gpu_.may_have_ready) {
                changed().wait(held, [&] { return gpu_.may_have_ready; });
                sleep(held, 100us);
            }
            const bool moved = take_turn(held);
            pause = moved ? 20us : std::min(pause + pause / 4, 1000us);
            if (!moved && !kernels_.empty()) sleep(held, pause);
        }
    }

private:
    static void sleep(Lock& held, std::chrono::microseconds time) {
        held.unlock();
        std::this_thread::sleep_for(time);
        held.lock();
    }

    // Says whether anything moved.
    bool take_turn(Lock& held) {
        const std::vector<Mark> transfers = start_ready_work();
        held.unlock();
        bool moved = !transfers.empty();
        for (const auto& [work, kernel] : kernels_) moved |= kernel->take_turns(free_multiprocessors_);
        for (const Mark& work : transfers) {
            if (work->run) work->run();
        }
        held.lock();
        for (const Mark& work : transfers) finish(gpu_, work);
        std::erase_if(kernels_, [&](const auto& one) { return one.second->over() && (finish(gpu_, one.first), true); });
        return moved;
    }

    // Returns what is neither a kernel nor a function of the host.
    std::vector<Mark> start_ready_work() {
        std::vector<Mark> transfers;
        if (!std::exchange(gpu_.may_have_ready, false)) return transfers;
        gpu_.queue.remove_if([&](const Mark& work) {
            if (!std::ranges::all_of(work->after, is_done)) return false;
            if (work->start_kernel) {
                kernels_.emplace_back(work, work->start_kernel());
            } else if (work->may_block) {
                std::thread([&gpu = gpu_, work] {
                    work->run();
                    const Lock held = lock();
                    finish(gpu, work);
                }).detach();
            } else {
                transfers.push_back(work);
            }
            return true;
        });
        return transfers;
    }

    Gpu& gpu_;
    std::vector<std::pair<Mark, std::unique_ptr<Kernel>>> kernels_;
    int free_multiprocessors_ = Gpu::multiprocessors;
};

}  // namespace

bool is_done(const Mark& mark) { return !mark || mark->done; }

Mark enqueue(Gpu& gpu, Work work) {
    ++gpu.unfinished;
    gpu.may_have_ready = true;
    // Work may follow another GPU's, which does not know of it.
    for (const Mark& before : work.after) {
        if (is_done(before) || before->gpu == &gpu) continue;
        const auto wake = [&gpu] {
            const Lock held = lock();
            gpu.may_have_ready = true;
        };
        enqueue(*before->gpu, {.run = wake, .after = {before}});
    }
    work.gpu = &gpu;
    if (!std::exchange(gpu.started, true)) std::thread([&gpu] { QueueRunner(gpu).run(); }).detach();
    changed().notify_all();
    return gpu.queue.emplace_back(std::make_shared<Work>(std::move(work)));
}

void await(Lock& lock, const Mark& mark) {
    changed().wait(lock, [mark] { return is_done(mark); });
}

void synchronize(Lock& lock, Gpu& gpu) {
    changed().wait(lock, [&] { return gpu.unfinished == 0; });
}

}  // namespace standin
