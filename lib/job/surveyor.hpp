#pragma once

#include "lib/job/control_mesh.hpp"
#include "lib/job/rank_status.hpp"
#include "lib/job/status_endpoint.hpp"

namespace comm {

// Gathers every member's status for comm-top. A survey floods the control connections that exist, so it dials nobody
// and finds its way round members that are frozen or gone. Each answer goes back the way that the survey first came,
// and no member waits for another. All of it needs the job's lock.
class Surveyor {
public:
    using Describe = std::function<RankStatus()>;

    Surveyor(const PeerTable& job, int self, ControlMesh& mesh, const Log& log, Describe describe)
        : job_(job), self_(self), mesh_(mesh), describe_(std::move(describe)), endpoint_(job, self, log) {}

    void watch(Poller& poller) const { endpoint_.watch(poller); }
    void serve(const Poller& poller);
    void close() noexcept { endpoint_.close(); }

    void on_survey(int from, const Survey& survey);
    void on_answer(const SurveyAnswer& answer);

private:
    // The latest survey of an origin.
    struct Route {
        uint64_t serial = 0;
        int from = 0;
    };

    [[nodiscard]] std::vector<int> neighbours() const;
    void send(int member, Content content);

    const PeerTable& job_;
    int self_;
    ControlMesh& mesh_;
    Describe describe_;
    StatusEndpoint endpoint_;
    uint64_t serial_ = 0;
    std::map<uint32_t, Route> routes_;
};

}  // namespace comm
