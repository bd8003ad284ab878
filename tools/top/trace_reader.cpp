#include "tools/top/trace_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <system_error>
#include <unordered_map>
#include <utility>

namespace comm::tools::trace {
namespace {

// The members of an event that count. A track's first event has the rest in `args`.
struct Event {
    std::string phase;
    std::string category;
    std::string name;
    double track = 0;
    double time = 0;
    std::string call;
    double number = 0;
    std::vector<int> peers;
    std::map<std::string, std::string> texts;
    std::map<std::string, double> numbers;
};

int to_int(double number) { return static_cast<int>(std::clamp<double>(number, INT_MIN, INT_MAX)); }

bool synchronizes(std::string_view collective) {
    return collective.starts_with("all") || collective.starts_with("reduce_scatter") || collective == "barrier" ||
           collective == "split" || collective == "init";
}

// Pairs each beginning with its end.
class TrackBuilder {
public:
    explicit TrackBuilder(Timelines& timelines) : timelines_(timelines) {}

    void add(Event& event) {
        if (event.phase == "M") return declare(event);
        const auto found = open_.find(event.track);
        if (found == open_.end()) return;
        Open& open = found->second;
        Track& track = timelines_.tracks[open.track];
        track.last = std::max(track.last, event.time);
        if (event.phase == "B" && event.category == "collective") begin_collective(event, track, open);
        if (event.phase == "B" && event.category == "wait") begin_wait(event, track, open);
        if (event.phase == "E") end(track, open);
        if (event.category == "message")
            (event.name == "recv" ? open.receives : open.sends) += event.phase == "b" ? 1 : -1;
    }

    // What the events since the last call have declared.
    struct Declared {
        size_t tracks = 0;
        size_t repeated = 0;
        bool header = false;
        bool outdated = false;
    };
    Declared take_declared() { return std::exchange(declared_, {}); }

private:
    struct Open {
        size_t track;
        std::optional<uint32_t> call = {};  // of the collective
        bool waiting = false;
        int64_t receives = 0;
        int64_t sends = 0;
    };

    void declare(Event& event) {
        declared_.header |= event.name == "libcomm";
        if (event.name != "thread_name") return;
        open_.erase(event.track);
        if (!event.texts.contains("job") || !event.numbers.contains("job_rank")) {
            declared_.outdated = declared_.header;
            return;
        }
        Track track;
        track.init = event.texts["job"];
        track.communicator = track.init + '/' + event.texts["communicator"];
        track.communicator_name = event.texts["communicator_name"];
        track.size = to_int(event.numbers["size"]);
        track.job_rank = to_int(event.numbers["job_rank"]);
        track.host_id = event.texts["host_id"];
        track.host = event.texts["host"];
        track.pid = to_int(event.numbers["host_pid"]);
        track.process = fmt::format("{}/{}/{}", track.host_id, track.pid, event.texts["process"]);
        track.first = track.last = event.time;
        ++declared_.tracks;
        if (!known_.emplace(track.communicator, track.job_rank).second) {
            ++declared_.repeated;
            return;
        }
        open_.emplace(event.track, Open{timelines_.tracks.size()});
        timelines_.tracks.push_back(std::move(track));
    }

    void begin_collective(const Event& event, Track& track, Open& open) {
        const auto number = static_cast<int64_t>(std::clamp(event.number, 0.0, 1e18));
        // The steps of an init share a number, and count as one call.
        if (track.collectives.empty() || number > track.collectives.back().number)
            track.collectives.push_back({number, track.last, never, synchronizes(event.name)});
        open.call = timelines_.calls.add(event.call);
    }

    void begin_wait(const Event& event, Track& track, Open& open) {
        if (open.waiting) end(track, open);
        if (!open.call && open.receives <= 0 && open.sends <= 0) return;  // the library's own, as in a destroy
        open.waiting = true;
        const uint32_t collective = open.call ? static_cast<uint32_t>(track.collectives.size() - 1) : Wait::in_messages;
        const uint32_t call = open.call ? *open.call : timelines_.calls.add(open.receives > 0 ? "recv" : "send");
        track.waits.push_back({track.last, never, collective, call, timelines_.peers.add(event.peers)});
    }

    static void end(Track& track, Open& open) {
        if (std::exchange(open.waiting, false)) {
            track.waits.back().end = track.last;
        } else if (std::exchange(open.call, std::nullopt)) {
            track.collectives.back().end = track.last;
        }
    }

    Timelines& timelines_;
    std::unordered_map<double, Open> open_;
    std::set<std::pair<std::string, int>> known_;
    Declared declared_;
};

// Takes the events out of JSON as it streams by: from an array, from one under "traceEvents", or one after another.
class EventParser final : public nlohmann::json::json_sax_t {
public:
    explicit EventParser(TrackBuilder& builder) : builder_(builder) {}

    [[nodiscard]] const std::string& error() const { return error_; }

    bool start_object(size_t /*elements*/) override {
        if (++depth_ == 1) event_ = {};
        if (depth_ == 2) in_args_ = key_ == "args";
        return true;
    }
    bool end_object() override {
        if (depth_ == 1) builder_.add(event_);
        depth_ -= depth_ > 0 ? 1 : 0;
        return true;
    }
    bool key(std::string& key) override {
        key_.swap(key);
        if (depth_ == 1 && key_ == "traceEvents") depth_ = 0;
        return true;
    }
    bool string(std::string& text) override {
        if (depth_ == 1 && key_ == "ph") event_.phase = text;
        if (depth_ == 1 && key_ == "cat") event_.category = text;
        if (depth_ == 1 && key_ == "name") event_.name = text;
        if (depth_ == 2 && in_args_ && key_ != "algorithm") (key_ == "call" ? event_.call : event_.texts[key_]) = text;
        return true;
    }
    bool number_float(double number, const std::string& /*text*/) override { return take(number); }
    bool number_integer(int64_t number) override { return take(static_cast<double>(number)); }
    bool number_unsigned(uint64_t number) override { return take(static_cast<double>(number)); }
    bool null() override { return true; }
    bool boolean(bool /*value*/) override { return true; }
    bool binary(binary_t& /*value*/) override { return true; }
    bool start_array(size_t /*elements*/) override { return true; }
    bool end_array() override { return true; }
    bool parse_error(size_t /*position*/, const std::string& /*token*/,
                     const nlohmann::json::exception& error) override {
        const std::string_view text = error.what();
        error_ = text.substr(text.find("] ") + 2, 200);
        return false;
    }

private:
    bool take(double number) {
        if (depth_ == 1 && key_ == "pid") event_.track = number;
        if (depth_ == 1 && key_ == "ts") event_.time = number / 1e6;
        if (depth_ != 2 || !in_args_) return true;
        if (key_ == "job_ranks") {
            event_.peers.push_back(to_int(number));
        } else {
            (key_ == "number" ? event_.number : event_.numbers[key_]) = number;
        }
        return true;
    }

    TrackBuilder& builder_;
    Event event_;
    size_t depth_ = 0;  // of objects, where an event's is 1
    bool in_args_ = false;
    std::string key_;
    std::string error_;
};

void read_file(const std::string& path, TrackBuilder& builder, std::vector<std::string>& notes) {
    std::ifstream file(path, std::ios::binary);
    const int first = file.peek();
    if (file.fail()) throw std::system_error(errno, std::generic_category(), "cannot read it");
    if (first == 0x1f) throw std::runtime_error("it is compressed: give <(zcat FILE) in its place");
    if (first == 0xff || first == 0xfe) throw std::runtime_error("it is in UTF-16: save it as UTF-8");
    if ((file >> std::ws).eof()) throw std::runtime_error("it is empty");

    // Several values in a row are files that were joined with cat.
    EventParser parser(builder);
    while (nlohmann::json::sax_parse(file, &parser, nlohmann::json::input_format_t::json, false)) {
        if ((file >> std::ws).eof()) break;
    }
    const TrackBuilder::Declared declared = builder.take_declared();
    const bool cut_off = !parser.error().empty() && (file >> std::ws).eof();
    if (!parser.error().empty() && !(cut_off && (declared.header || declared.tracks > 0)))
        throw std::runtime_error("it is not JSON: " + parser.error());
    if (declared.tracks == 0) {
        throw std::runtime_error(declared.outdated ? "an older libcomm wrote it, without the ranks' identities"
                                 : declared.header ? "no communicator has written to this timeline"
                                                   : "it is not a timeline that COMM_TRACE has written");
    }
    if (cut_off) notes.push_back(path + " is cut off, and counts up to there");
    if (declared.outdated) notes.push_back(path + " has jobs of an older libcomm, which are left out");
    if (declared.repeated > 0) notes.push_back(path + " repeats ranks that were read before, which count once");
}

}  // namespace

Timelines read_timelines(const std::vector<std::string>& files) {
    Timelines timelines;
    TrackBuilder builder(timelines);
    for (const std::string& path : files) {
        try {
            read_file(path, builder, timelines.notes);
        } catch (const std::runtime_error& error) {
            throw std::runtime_error(fmt::format("{}: {}", path, error.what()));
        }
    }
    return timelines;
}

}  // namespace comm::tools::trace
