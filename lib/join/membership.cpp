#include "lib/join/membership.hpp"

#include <numeric>
#include <set>

#include "lib/base/hash.hpp"
#include "lib/join/messages.hpp"

namespace comm::join {
namespace {

constexpr Duration longest_query = 3s;

uint16_t join_port_of(const CommInfo& info, int rank) { return info.job->peer_table().join_port(info.member_of(rank)); }

// The first ranks of some hosts, so that the loss of one host leaves others, and then the lowest.
std::vector<int> contacts_without(const CommInfo& info, std::span<const uint32_t> left_out) {
    std::vector<int> listening;
    for (int rank = 0; rank < info.size(); ++rank) {
        if (join_port_of(info, rank) != 0 && !std::ranges::binary_search(left_out, static_cast<uint32_t>(rank)))
            listening.push_back(rank);
    }
    std::set<int> chosen;
    std::set<uint64_t> hosts;
    for (const int rank : listening) {
        if (hosts.size() < JobFile::most_contacts / 2 && hosts.insert(info.process_of(rank).host).second)
            chosen.insert(rank);
    }
    for (const int rank : listening) {
        if (chosen.size() < JobFile::most_contacts) chosen.insert(rank);
    }
    return {chosen.begin(), chosen.end()};
}

Contact contact_of(const CommInfo& info, int rank) {
    const ProcessInfo& process = info.process_of(rank);
    return {join_port_of(info, rank), process.pid, process.network, process.addresses.unpacked(),
            process.host_name.data()};
}

// Asks one process whether it has agreed on other survivors.
struct Query {
    int rank;
    Dialer dialer;
    Connection connection = {};

    // The answer, once there is one. A process that is gone has not.
    std::optional<bool> advance(const Poller& poller, const Message& question) {
        if (!connection) {
            Dialer::Target* const target = dialer.serve(poller);
            const bool refused = std::ranges::count(dialer.targets(), ECONNREFUSED, &Dialer::Target::error) > 0;
            if (target == nullptr) return refused || dialer.failed() ? std::optional(false) : std::nullopt;
            connection = std::move(target->connection);
            connection.send(question);
        }
        try {
            const std::optional<Message> answer = connection.receive(Notice::longest);
            return answer ? std::optional(Notice::decode(*answer).kind == Notice::Kind::dissent) : std::nullopt;
        } catch (const Error&) {
            return false;
        }
    }
};

std::optional<int> find_dissenter(const CommInfo& info, std::span<const int> ranks, const Message& question) {
    std::list<Query> queries;
    for (const int rank : ranks) queries.push_back({rank, dialer_for(contact_of(info, rank), info.job->settings())});
    std::optional<int> found;
    for (const Time deadline = Clock::now() + longest_query; !found && !queries.empty() && Clock::now() < deadline;) {
        Poller poller;
        for (const Query& query : queries)
            query.connection ? query.connection.watch(poller) : query.dialer.watch(poller);
        poller.wake_by(std::min(deadline, Clock::now() + check_interval));
        poller.wait();
        queries.remove_if([&](Query& query) {
            const std::optional<bool> answer = query.advance(poller, question);
            if (answer.value_or(false)) found = query.rank;
            return answer.has_value();
        });
    }
    return found;
}

}  // namespace

std::vector<int> contact_ranks(const CommInfo& info) { return contacts_without(info, {}); }

void Membership::write_file(const CommInfo& info) const {
    if (!listener || !keeps_file) return;
    const std::vector<int> ranks = contact_ranks(info);
    if (ranks.front() != info.rank) return;
    JobFile file{token, {}};
    for (const int rank : ranks) file.contacts.push_back(contact_of(info, rank));
    file.write(listener->path());
}

void Membership::update_file(const CommInfo& info) {
    try {
        write_file(info);
    } catch (const Error& error) {
        if (!std::exchange(warned, true)) info.log(LogLevel::warn, "newcomers may not find the job: {}", error.what());
    }
}

void Membership::confirm_survivors(const CommInfo& info, std::span<const uint32_t> survivors) const {
    if (!listener) return;
    const Agreement agreement{mix(info.job->peer_table().token, info.id),
                              std::accumulate(survivors.begin(), survivors.end(), uint64_t{0}, mix)};
    // A majority needs no rank to have exited.
    if (2 * survivors.size() <= info.members.size()) {
        const Hello question{.token = token, .process = {}, .agreement = agreement};
        if (const auto other = find_dissenter(info, contacts_without(info, survivors), question.encode())) {
            throw info.error(COMM_ERR_PEER_LOST,
                             fmt::format("{} cannot shrink: it came too late, and {} has gone on and grown without it",
                                         info.describe(info.rank), info.describe(*other)));
        }
    }
    listener->note(agreement);
}

}  // namespace comm::join
