#pragma once

#include <termios.h>

#include <chrono>
#include <csignal>

#include "tools/top/formats.hpp"

namespace comm::top {

// Takes over the terminal of standard output, and leaves it as it was. It blocks the signals that would end the
// process, so it must be made before any other thread.
class Terminal {
public:
    Terminal();
    Terminal(const Terminal&) = delete;
    Terminal& operator=(const Terminal&) = delete;
    ~Terminal();

    void show(std::vector<Line> lines);
    // Acts on keys and signals for up to that long, and returns false if the user has had enough.
    [[nodiscard]] bool attend(std::chrono::milliseconds time);

private:
    void take_over();
    void give_back() const;
    void draw();
    bool on_signal();
    bool on_keys();

    int signals_;
    std::optional<termios> before_;  // none if there is no keyboard
    std::vector<Line> lines_;
    ptrdiff_t first_ = 0;  // line shown
    ptrdiff_t page_ = 1;
};

}  // namespace comm::top
