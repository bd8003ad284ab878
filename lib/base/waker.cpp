#include "lib/base/waker.hpp"

namespace comm {

int Waker::begin_sleep() {
    const std::scoped_lock lock(pool_.mutex_);
    if (pool_.free_.empty()) pool_.free_.emplace_back();
    borrowed_.splice(borrowed_.end(), pool_.free_, pool_.free_.begin());
    return borrowed_.front().descriptor();
}

void Waker::end_sleep() noexcept {
    const std::scoped_lock lock(pool_.mutex_);
    if (std::exchange(rung_, false)) borrowed_.front().clear();
    pool_.free_.splice(pool_.free_.end(), borrowed_);
}

void Waker::wake() {
    const std::scoped_lock lock(pool_.mutex_);
    if (!borrowed_.empty() && !std::exchange(rung_, true)) borrowed_.front().ring();
}

}  // namespace comm
