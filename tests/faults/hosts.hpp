// Hosts made of network namespaces on one bridge. They have no names in the file system, so they end with the test.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace faults {

#define WHAT_HOSTS_NEED "it needs iproute2, nftables, and root or unprivileged user namespaces"
// Decorates a test case that needs them.
#define NEEDS_HOSTS doctest::skip(!faults::can_make_hosts()) * doctest::description(WHAT_HOSTS_NEED)

bool can_make_hosts();

class Hosts {
public:
    // Takes the calling process off the machine's network for good, so make them inside `side_by_side` or `on_hosts`.
    // Host i is nodeI, whose eth0 has address(i).
    explicit Hosts(int count);
    Hosts(const Hosts&) = delete;
    Hosts& operator=(const Hosts&) = delete;
    ~Hosts();

    static std::string address(int host) { return "10.7.0." + std::to_string(host + 1); }

    // Moves this process there, with a mount namespace of its own.
    void enter(int host) const;
    // Runs a shell command there.
    void run(int host, const std::string& command) const;
    // Gives every packet between these hosts and the rest to an nftables verdict.
    void partition(const std::vector<int>& side, const std::string& verdict) const;
    void lose_packets(int percent) const;
    // Takes the host's cable out of the bridge. Its own interface stays up.
    void unplug(int host) const;

private:
    int bridge_;
    std::vector<int> hosts_;
};

void on_hosts(int count, const std::function<void(const Hosts&)>& test);

void set_host_name(const std::string& name);
// Lays `text` over a file, for this process's mount namespace.
void overlay_file(const std::string& path, const std::string& text);
// Becomes root of a new user namespace, and unshares `flags` with it.
bool enter_user_namespace(int flags);

}  // namespace faults
