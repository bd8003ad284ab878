#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "tests/harness/ranks.hpp"

namespace {

using namespace std::chrono_literals;
using Json = nlohmann::json;

struct Span {
    std::string name;
    Json arguments;
    double begin = 0;  // in seconds
    double end = 0;    // 0 if it never ended
    size_t depth = 0;
};

struct Track {
    std::string communicator;
    std::string rank;
    std::vector<Span> spans;
    std::vector<size_t> open;
    std::map<std::string, size_t> open_messages;

    [[nodiscard]] std::vector<Span> named(const std::string& name) const {
        std::vector<Span> found;
        std::ranges::copy_if(spans, std::back_inserter(found), [&](const Span& span) { return span.name == name; });
        return found;
    }

    void add(const Json& event) {
        const std::string phase = event.at("ph");
        const double time = event.value("ts", 0.0) / 1e6;
        const Span span{event.value("name", ""), event.value("args", Json()), time, 0, open.size()};
        if (span.name == "process_name") communicator = span.arguments.at("name");
        if (span.name == "thread_name") rank = span.arguments.at("name");
        if (phase == "B") open.push_back(spans.size());
        if (phase == "b") REQUIRE(open_messages.emplace(event.at("id2").at("local"), spans.size()).second);
        if (phase == "B" || phase == "b" || phase == "i") spans.push_back(span);
        if (phase == "E") {
            REQUIRE(!open.empty());
            spans[open.back()].end = time;
            open.pop_back();
        }
        if (phase == "e") {
            const auto begun = open_messages.extract(event.at("id2").at("local").get<std::string>());
            REQUIRE(!begun.empty());
            spans[begun.mapped()].end = time;
        }
    }
};

class Trace {
public:
    Trace() { std::filesystem::remove(path); }
    Trace(const Trace&) = delete;
    Trace& operator=(const Trace&) = delete;
    ~Trace() { unlink(path.c_str()); }

    [[nodiscard]] harness::Job job(int size, std::vector<int> victims = {}) const {
        return {.size = size, .environment = {{"COMM_TRACE", path}}, .victims = std::move(victims)};
    }
    [[nodiscard]] std::string text() const {
        std::ifstream file(path);
        return {std::istreambuf_iterator<char>(file), {}};
    }
    void await(const std::string& words, const std::string& after = "") const {
        const auto holds = [&](const std::string& all) {
            return all.find(words, all.find(after)) != std::string::npos;
        };
        while (!holds(text())) std::this_thread::sleep_for(20ms);
    }
    // The tracks of ranks with such a name as "rank 1 of 4".
    [[nodiscard]] std::vector<Track> tracks(const std::string& rank) const {
        std::map<int, Track> all;
        for (const Json& event : Json::parse(text())) all[event.at("pid")].add(event);
        std::vector<Track> found;
        for (const auto& [id, track] : all) {
            if (track.rank == rank) found.push_back(track);
        }
        return found;
    }
    [[nodiscard]] Track track(const std::string& rank) const {
        const std::vector<Track> found = tracks(rank);
        REQUIRE(found.size() == 1);
        return found.front();
    }

    const std::string path = std::filesystem::temp_directory_path() / ("comm trace " + std::to_string(getpid()));
};

double wall_clock() {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

bool name_host(std::string_view name) {
    return unshare(CLONE_NEWUTS) == 0 && sethostname(name.data(), name.size()) == 0;
}

bool may_name_host() noexcept {
    const pid_t child = fork();
    if (child == 0) _exit(name_host("trial") ? 0 : 1);
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

void one_barrier(harness::Rank& self) { REQUIRE_OK(comm_barrier(self.comm)); }

}  // namespace

TEST_CASE("the timeline shows every rank's calls on the wall clock, and which rank the others waited for") {
    const Trace trace;
    const double start = wall_clock();
    harness::Job job = trace.job(3);
    job.environment["COMM_ALGORITHM"] = "direct";
    harness::run(job, [&](harness::Rank& self) {
        std::array<float, 300> values{};
        REQUIRE_OK(comm_alltoall(values.data(), &values[100], 8, COMM_FLOAT32, self.comm, nullptr));
        if (self.rank == 2) {
            trace.await("allreduce(");
            std::this_thread::sleep_for(300ms);
        }
        REQUIRE_OK(comm_allreduce(values.data(), values.data(), 300, COMM_FLOAT32, COMM_SUM, self.comm, nullptr));
    });
    const Span late = trace.track("rank 2 of 3").named("allreduce").at(0);
    CHECK(late.begin > start);
    CHECK(late.end < wall_clock());
    double longest_wait = 0;
    for (const char* const rank : {"rank 0 of 3", "rank 1 of 3"}) {
        const Track track = trace.track(rank);
        const Span call = track.named("allreduce").at(0);
        CHECK(track.open.empty());
        CHECK(call.arguments ==
              Json{{"number", 2}, {"call", "allreduce(300 x float32, sum)"}, {"algorithm", "direct"}});
        CHECK(call.end > late.begin);
        for (const Span& span : track.spans) {
            if (span.begin < call.begin || !span.name.starts_with("waiting") || !span.name.ends_with(" 2")) continue;
            CHECK(span.depth == 1);
            longest_wait = std::max(longest_wait, span.end - span.begin);
        }
    }
    CHECK(longest_wait > 0.25);
}

TEST_CASE("the calls of a group are all shown, messages side by side") {
    const Trace trace;
    harness::run(trace.job(2), [&](harness::Rank& self) {
        std::array<int, 3> values{};
        REQUIRE_OK(comm_group_start());
        for (int tag = 0; tag < 3; ++tag) {
            int* const value = &values.at(static_cast<size_t>(tag));
            REQUIRE_OK(self.rank == 0 ? comm_recv(value, 1, COMM_INT32, 1, tag, self.comm, nullptr)
                                      : comm_send(value, 1, COMM_INT32, 0, tag, self.comm, nullptr));
            REQUIRE_OK(comm_barrier(self.comm));
        }
        REQUIRE_OK(comm_group_end(nullptr));
    });
    const Track track = trace.track("rank 0 of 2");
    CHECK(track.named("recv").at(2).arguments == Json{{"call", "recv(1 x int32 from rank 1)"}, {"tag", 2}});
    CHECK(track.named("barrier").size() == 3);
    for (const Span& barrier : track.named("barrier")) CHECK(barrier.depth == 0);
    CHECK(track.open.empty());
    CHECK(track.open_messages.empty());
}

TEST_CASE("a killed rank's timeline shows where it stood, and the survivor's shows the cause") {
    const Trace trace;
    harness::run(trace.job(2, {1}), [&](harness::Rank& self) {
        int value = 0;
        if (self.rank == 1) comm_allreduce(&value, &value, 1, COMM_INT32, COMM_SUM, self.comm, nullptr);
        trace.await("waiting for rank 0", "allreduce(");
        kill(self.pid_of(1), SIGKILL);
        REQUIRE_ERROR(comm_recv(&value, 1, COMM_INT32, 1, 0, self.comm, nullptr), COMM_ERR_PEER_LOST);
        CHECK(trace.text().find("failure") != std::string::npos);
    });
    const Track victim = trace.track("rank 1 of 2");
    CHECK(victim.named("allreduce").at(0).end == 0);
    CHECK(victim.spans.back().name == "waiting for rank 0");
    const Track survivor = trace.track("rank 0 of 2");
    CHECK(survivor.named("failure").at(0).arguments.at("cause").get<std::string>().find("rank 1") != std::string::npos);
    CHECK(survivor.open_messages.empty());
}

TEST_CASE("communicators and jobs that share a file lose no call, even after a writer died in mid-line") {
    const Trace trace;
    constexpr size_t calls = 2000;
    harness::run(trace.job(1), one_barrier);
    std::filesystem::resize_file(trace.path, trace.text().size() - 10);
    harness::run(trace.job(4), [&](harness::Rank& self) {
        comm_t alone = nullptr;
        REQUIRE_OK(comm_split(self.comm, self.rank, 0, &alone, nullptr));
        for (size_t call = 0; call < calls; ++call) REQUIRE_OK(comm_barrier(alone));
        REQUIRE_OK(comm_destroy(alone));
    });
    std::vector<size_t> counts;
    for (const Track& track : trace.tracks("rank 0 of 1")) counts.push_back(track.named("barrier").size());
    std::ranges::sort(counts);
    CHECK(counts == std::vector<size_t>{1, calls, calls, calls, calls});
    CHECK(trace.track("rank 3 of 4").named("split").size() == 1);
}

TEST_CASE("a part's tracks and waits give its name and the job's ranks") {
    const Trace trace;
    harness::run(trace.job(3), [&](harness::Rank& self) {
        comm_config_t config = COMM_CONFIG_INIT;
        config.name = "a \"pair\"";
        comm_t pair = nullptr;
        REQUIRE_OK(comm_split(self.comm, self.rank == 0 ? COMM_NO_COLOR : 0, 0, &pair, &config));
        if (self.rank == 2) trace.await("waiting for rank 1 (job rank 2)");
        if (pair != nullptr) REQUIRE_OK(comm_barrier(pair));
        if (self.rank == 1) REQUIRE_OK(comm_send(nullptr, 0, COMM_INT8, 1, 0, pair, nullptr));
        if (self.rank == 2)
            REQUIRE_OK(comm_recv_with(nullptr, 0, COMM_INT8, COMM_ANY_SOURCE, 0, 0, nullptr, pair, nullptr));
        REQUIRE_OK(comm_destroy(pair));
    });
    CHECK(trace.track("rank 0 of 2").named("send").at(0).arguments.at("peer_job_rank") == 2);
    CHECK(!trace.track("rank 1 of 2").named("recv").at(0).arguments.contains("peer_job_rank"));
    CHECK(trace.track("rank 0 of 2").named("waiting for rank 1 (job rank 2)").at(0).arguments.at("job_ranks")[0] == 2);
    const std::string process = trace.track("rank 1 of 2").communicator;
    CHECK(process.find("rank 1 (job rank 2, ") != std::string::npos);
    CHECK(process.ends_with("of communicator \"a \"pair\"\""));
}

TEST_CASE("any host name stays text" * doctest::skip(!may_name_host()) *
          doctest::description("this process may not have a host name of its own")) {
    const Trace trace;
    harness::run_processes(trace.job(1), [&](harness::Process&) {
        REQUIRE(name_host("a\"b\\c\n\u00e9\U0001F600\xff\xe2\x82"));
        comm_t comm = nullptr;
        REQUIRE_OK(comm_init(&comm, nullptr));
        REQUIRE_OK(comm_destroy(comm));
    });
    CHECK(trace.track("rank 0 of 1").communicator.find("a\"b\\c\n\u00e9\U0001F600\uFFFD\uFFFD,") != std::string::npos);
}

TEST_CASE("a path that cannot take the timeline fails init on every rank, and another's file is left alone") {
    const Trace trace;
    std::ofstream(trace.path) << "{\"precious\": true}\n";
    const std::map<std::string, std::string> causes{{trace.path, "something other than a timeline"},
                                                    {trace.path + ".d/trace.json", "No such file or directory"},
                                                    {"/dev/null", "not a plain file"}};
    for (const auto& entry : causes) {
        const auto environment_of = [&](int rank) {
            return harness::Environment{{"COMM_TRACE", rank == 1 ? entry.first : ""}};
        };
        harness::run_processes({.environment_of = environment_of}, [&](harness::Process& self) {
            comm_t comm = nullptr;
            const comm_bootstrap_t bootstrap = self.bootstrap();
            REQUIRE_ERROR(comm_init_custom(&comm, &bootstrap, nullptr), COMM_ERR_ARGUMENT, "COMM_TRACE", entry.second);
        });
    }
    CHECK(trace.text() == "{\"precious\": true}\n");
}
