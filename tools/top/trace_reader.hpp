// What is kept of timelines. Times are seconds on the clock of the track's host.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

namespace comm::tools::trace {

constexpr double never = std::numeric_limits<double>::infinity();

// Keeps each value once, since calls and waits repeat a few of them millions of times.
template <class Value>
class Interned {
public:
    uint32_t add(const Value& value) {
        const auto [entry, is_new] = indices_.try_emplace(value, static_cast<uint32_t>(values_.size()));
        if (is_new) values_.push_back(&entry->first);
        return entry->second;
    }
    const Value& operator[](uint32_t index) const { return *values_[index]; }

private:
    std::map<Value, uint32_t> indices_;
    std::vector<const Value*> values_;
};

struct Collective {
    int64_t number;  // 0 for init
    double begin;
    double end;
    bool synchronizes;  // no rank ends it before all have begun it
};

struct Wait {
    static constexpr uint32_t in_messages = UINT32_MAX;

    double begin;
    double end;
    uint32_t collective;  // its index in the track
    uint32_t call;        // in Timelines::calls
    uint32_t peers;       // in Timelines::peers
};

// One rank of one communicator.
struct Track {
    std::string init;          // which the library calls a job
    std::string communicator;  // unique with `init`
    std::string communicator_name;
    int size = 0;
    int job_rank = 0;
    std::string host_id;
    std::string host;
    int pid = 0;
    std::string process;  // unique

    double first = 0;  // of its events
    double last = 0;
    std::vector<Collective> collectives;  // by rising number
    std::vector<Wait> waits;
};

struct Timelines {
    std::vector<Track> tracks;
    Interned<std::string> calls;       // "allreduce(300 x float32, sum)"
    Interned<std::vector<int>> peers;  // job ranks
    std::vector<std::string> notes;    // on what was passed over
};

// Throws, with the file's name and the cause, unless each holds a timeline. One that is cut off counts up to there.
Timelines read_timelines(const std::vector<std::string>& files);

}  // namespace comm::tools::trace
