#include <algorithm>

#include "lib/transport/transport.hpp"

namespace comm {

size_t Link::receive(MutableBytes into, Region* /*region*/) {
    const Bytes arrived = peek(1, into.size());
    if (arrived.empty()) return 0;
    const size_t bytes = std::min(arrived.size(), into.size());
    copy_bytes(into, arrived.first(bytes));
    consume(bytes);
    counters_.copied.add(bytes);
    return bytes;
}

bool Link::signal(const StepHeader& stamp) {
    signal_sent_ += send(bytes_of(stamp).subspan(signal_sent_), {}, nullptr);
    if (signal_sent_ < sizeof stamp) return false;
    signal_sent_ = 0;
    return true;
}

Arrival Link::signalled(const StepHeader& expected) {
    const Bytes arrived = peek(sizeof expected, sizeof expected);
    if (arrived.empty()) return Arrival::none;
    if (load<StepHeader>(arrived) != expected) return Arrival::different;
    consume(sizeof expected);
    return Arrival::matching;
}

}  // namespace comm
