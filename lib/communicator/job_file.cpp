// Which of a communicator's ranks newcomers dial, and the file that tells them.
#include "lib/join/job_file.hpp"

#include <set>

#include "lib/communicator/communicator.hpp"

namespace comm {

// In order: the first ranks of some hosts, so that the loss of one host leaves others, and then the lowest.
std::vector<int> Communicator::contacts() const {
    std::vector<int> listening;
    for (int peer = 0; peer < size(); ++peer) {
        if (info().job->peer_table().join_port(info().member_of(peer)) != 0) listening.push_back(peer);
    }
    std::set<int> chosen;
    std::set<uint64_t> hosts;
    for (const int peer : listening) {
        if (hosts.size() < join::JobFile::most_contacts / 2 && hosts.insert(info().process_of(peer).host).second)
            chosen.insert(peer);
    }
    for (const int peer : listening) {
        if (chosen.size() < join::JobFile::most_contacts) chosen.insert(peer);
    }
    return {chosen.begin(), chosen.end()};
}

// Every rank calls it once a communicator is sure to be, and the first contact writes. Says whether the file has
// changed.
bool Communicator::write_job_file() const {
    if (!listener_) return false;
    listener_->note_generation(join_token_, join_generation_);
    const std::vector<int> ranks = contacts();
    if (ranks.front() != rank()) return false;
    join::JobFile file{join_token_, join_generation_, {}};
    for (const int peer : ranks) {
        const ProcessInfo& process = info().process_of(peer);
        file.contacts.push_back({info().job->peer_table().join_port(info().member_of(peer)), process.pid,
                                 process.network, process.addresses.unpacked(), process.host_name.data()});
    }
    return file.write(listener_->path());
}

// A running job goes on without its file.
bool Communicator::update_job_file() {
    try {
        return write_job_file();
    } catch (const Error& error) {
        if (!std::exchange(warned_of_job_file_, true))
            info().log(LogLevel::warn, "newcomers may not find the job: {}", error.what());
        return false;
    }
}

// A grow closes the old job's ports, so a rank that was cut off meanwhile takes its live peers for exited.
void Communicator::check_not_outgrown(size_t survivors) const {
    if (!listener_ || 2 * survivors > static_cast<size_t>(size())) return;
    join::JobFile file;
    try {
        file = join::JobFile::read(listener_->path());
    } catch (const Error&) {
        return;  // this host need not have it
    }
    if (file.token != join_token_ || file.generation <= listener_->note_generation(join_token_, join_generation_))
        return;
    throw info().error(
        COMM_ERR_PEER_LOST,
        fmt::format("{} cannot shrink: it came too late, and the job has grown without it", info().describe(rank())));
}

// The barriers have every contact know the token before the file shows it, and the file exist before any init returns.
// A process's later inits, such as those of a framework's subgroups, leave the file to its first.
void Communicator::publish_job() {
    if (contacts().empty()) return;
    join_token_ = mix(info().job->peer_table().token, hash("join"));
    const bool first = listener_ && listener_->accept_token(join_token_);
    synchronize();
    try {
        if (first) write_job_file();
    } catch (...) {
        fail(current_error(), "in init");
        throw engine_.failure();
    }
    synchronize();
}

}  // namespace comm
