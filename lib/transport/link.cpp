#include "lib/transport/link.hpp"

#include <algorithm>

namespace comm {

Link::Link(const Parts& parts)
    : stream_(parts.stream),
      signal_(parts.signal != nullptr ? *parts.signal : stream_signal_),
      zero_copy_(parts.zero_copy),
      resumable_(parts.resumable) {}

size_t Link::receive_by_copy(MutableBytes into) {
    const Bytes arrived = stream_.peek(1, into.size());
    if (arrived.empty()) return 0;
    const size_t bytes = std::min(arrived.size(), into.size());
    copy_bytes(into, arrived.first(bytes));
    stream_.consume(bytes);
    counters().copied.add(bytes);
    return bytes;
}

bool Link::StreamSignal::notify(const StepHeader& header) {
    sent += stream.send(bytes_of(header).subspan(sent), {});
    if (sent < sizeof header) return false;
    sent = 0;
    return true;
}

Arrival Link::StreamSignal::test(const StepHeader& expected) {
    const Bytes arrived = stream.peek(sizeof expected, sizeof expected);
    if (arrived.empty()) return Arrival::none;
    if (load<StepHeader>(arrived) != expected) return Arrival::different;
    stream.consume(sizeof expected);
    return Arrival::matching;
}

}  // namespace comm
