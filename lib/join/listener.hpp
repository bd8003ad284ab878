#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "lib/join/messages.hpp"
#include "lib/net/acceptor.hpp"

namespace comm::join {

// A process that has shown the token, and waits to be taken in.
struct Newcomer {
    Connection connection;
    std::string process;  // as in "node07, pid 4411"
};

// The port on which a member lets newcomers wait, and the thread that checks them. A process has one for each job
// file, which all its communicators share: so those who wait stay through shrinks and grows, as does the port.
class Listener {
public:
    // Null without COMM_JOB_FILE.
    static std::shared_ptr<Listener> open(const Settings& settings, const Log& log);
    Listener(std::string path, const Settings& settings, Log log);
    ~Listener();

    // Absolute, and with links resolved.
    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] uint16_t port() const { return port_; }

    // Lets in newcomers that show this token too, and says whether it is that of the process's first init. Several
    // ranks of one process bring the same.
    bool accept_token(uint64_t token);
    // For the ranks that were left out, and ask when the communicator's job is no more.
    void note(const Agreement& agreement);

    // The other half of the descriptors is the job's own.
    [[nodiscard]] static size_t most_waiting();
    [[nodiscard]] size_t waiting();
    // Those that have waited longest, or none if fewer than `least` wait by the deadline.
    std::list<Newcomer> take(size_t least, size_t most, Time deadline);
    void give_back(std::list<Newcomer> newcomers) noexcept;

private:
    void run();
    bool read_hello(Connection& connection);
    [[nodiscard]] std::optional<Error> fault_of(const Hello& hello) const;

    std::string path_;
    Log log_;
    Duration keep_alive_;
    Doorbell doorbell_;
    Acceptor acceptor_;
    uint16_t port_;

    std::mutex mutex_;
    std::condition_variable arrived_;
    std::vector<uint64_t> tokens_;
    std::deque<Agreement> agreements_;  // the latest
    std::list<Newcomer> waiting_;
    bool stopping_ = false;
    std::thread thread_;
};

}  // namespace comm::join
