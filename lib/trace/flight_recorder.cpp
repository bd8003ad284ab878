#include "lib/trace/flight_recorder.hpp"

#include <algorithm>

namespace comm {

Record FlightRecorder::latest() const {
    while (true) {
        const std::vector<Record> last = history(UINT64_MAX, 1);
        if (!last.empty()) return last.front();
    }
}

std::vector<Record> FlightRecorder::history(uint64_t last, size_t most) const {
    std::vector<Record> records;
    for (uint64_t number = std::min(last, entered()); number >= first_ && records.size() < most; --number) {
        const Slot& slot = slots_[number % depth];
        const Words words{slot[1].load(), slot[2].load()};
        const Record record{number, slot[0].load(), std::bit_cast<Signature>(words)};
        if (entered() + 1 - number >= depth) break;  // the writer may have reached this slot again
        records.push_back(record);
        if (number == 0) break;
    }
    std::ranges::reverse(records);
    return records;
}

}  // namespace comm
