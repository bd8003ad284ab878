#include "tests/transport/rdma/switch.hpp"

#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <filesystem>
#include <fstream>

#include "tests/transport/rdma/jobs.hpp"

namespace guest {
namespace {

bool has_card(int card) { return std::filesystem::exists(fmt::format("/sys/class/infiniband/nic{}", card)); }

size_t number_in(const std::string& path) {
    size_t number = 0;
    std::ifstream(path) >> number;
    return number;
}

ifreq request_for(const std::string& interface) {
    ifreq request{};
    interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
    return request;
}

// CHECK, since a test's other threads call this.
void control(unsigned long command, ifreq& request) {
    const int handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    CHECK_MESSAGE(ioctl(handle, command, &request) == 0, std::string(request.ifr_name));
    close(handle);
}

void set_port(int card, bool up) {
    ifreq request = request_for(fmt::format("port{}", card));
    control(SIOCGIFFLAGS, request);
    request.ifr_flags = static_cast<short>(up ? request.ifr_flags | IFF_UP : request.ifr_flags & ~IFF_UP);
    control(SIOCSIFFLAGS, request);
}

void set_bridged(int card, bool bridged) {
    if (std::filesystem::exists(fmt::format("/sys/class/net/port{}/master", card)) == bridged) return;
    ifreq request = request_for("switch");
    request.ifr_ifindex = static_cast<int>(number_in(fmt::format("/sys/class/net/port{}/ifindex", card)));
    control(bridged ? SIOCBRADDIF : SIOCBRDELIF, request);
}

bool is_working(int card) {
    constexpr size_t active = 4;
    constexpr size_t forwarding = 3;
    return number_in(fmt::format("/sys/class/infiniband/nic{}/ports/1/state", card)) == active &&
           number_in(fmt::format("/sys/class/net/port{}/brport/state", card)) == forwarding;
}

}  // namespace

Switch::Switch() {
    REQUIRE_MESSAGE((secure_getenv("SOFTROCE") != nullptr && has_card(0)),
                    "this changes the network: run it with tests/softroce/fabric");
    for (int card = 0; has_card(card); ++card) rdma_jobs::await("a card to work", [&] { return is_working(card); });
}

Switch::~Switch() {
    for (int card = 0; has_card(card); ++card) {
        carry_packets(card);
        plug(card);
    }
}

void Switch::unplug(int card) { set_port(card, false); }
void Switch::plug(int card) { set_port(card, true); }
void Switch::lose_packets(int card) { set_bridged(card, false); }
void Switch::carry_packets(int card) { set_bridged(card, true); }

size_t Switch::bytes_sent(int card) {
    return number_in(fmt::format("/sys/class/net/link{}/statistics/tx_bytes", card));
}

std::jthread Switch::after_sending(int card, size_t bytes, std::function<void()> action) {
    return std::jthread(
        [card, goal = bytes_sent(card) + bytes, action = std::move(action)](const std::stop_token& ended) {
            while (bytes_sent(card) < goal && !ended.stop_requested())
                std::this_thread::sleep_for(std::chrono::milliseconds(5));
            CHECK_MESSAGE(!ended.stop_requested(), "the calls ended before nic", card, " had sent that much");
            action();
        });
}

}  // namespace guest
