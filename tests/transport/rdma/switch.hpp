// The switch of tests/softroce/fabric, and what a test may do to its cables.
#pragma once

#include <functional>
#include <thread>

namespace guest {

// As a fixture, it mends every cable when the test case ends.
struct Switch {
    Switch();
    Switch(const Switch&) = delete;
    Switch& operator=(const Switch&) = delete;
    ~Switch();

    // As `ip link set portN down` and `up`, but at once. The card's port follows within a second.
    static void unplug(int card);
    static void plug(int card);
    // The card's port stays up, so that only a lack of answers tells.
    static void lose_packets(int card);
    static void carry_packets(int card);

    static size_t bytes_sent(int card);
    // Does `action` on another thread, when the card has sent this many more bytes.
    [[nodiscard]] static std::jthread after_sending(int card, size_t bytes, std::function<void()> action);
};

}  // namespace guest
