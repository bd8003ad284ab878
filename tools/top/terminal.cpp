#include "tools/top/terminal.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <system_error>

namespace comm::top {
namespace {

// The alternate screen, no cursor, and no wrapping, which a line with wide characters could still cause.
constexpr std::string_view enter_screen = "\033[?1049h\033[?25l\033[?7l";
constexpr std::string_view leave_screen = "\033[?7h\033[?25h\033[?1049l";
constexpr std::array style_codes{"", "\033[7m", "\033[1m", "\033[1;31m"};

void put(std::string_view text) {
    static_cast<void>(std::fwrite(text.data(), 1, text.size(), stdout));
    static_cast<void>(std::fflush(stdout));
}

int watch_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    const int descriptor = signalfd(-1, &signals, SFD_CLOEXEC);
    if (descriptor < 0) throw std::system_error(errno, std::generic_category(), "cannot watch for signals");
    return descriptor;
}

// As many of its characters as there are columns.
std::string_view front_of(std::string_view text, size_t columns) {
    size_t end = 0;
    for (; end < text.size(); ++end) {
        if ((text[end] & 0xc0) != 0x80 && columns-- == 0) break;
    }
    return text.substr(0, end);
}

// The verdict goes on in the next row. Other lines are cut.
std::vector<Line> fitted(const std::vector<Line>& lines, size_t columns) {
    std::vector<Line> rows;
    for (const Line& line : lines) {
        std::string_view rest = line.text;
        do {
            std::string_view row = front_of(rest, columns);
            if (line.style == Line::Style::verdict && row.size() < rest.size())
                row = row.substr(0, std::min(row.rfind(' '), row.size() - 1) + 1);
            rows.push_back({std::string(row), line.style});
            rest.remove_prefix(row.size());
        } while (line.style == Line::Style::verdict && !rest.empty());
    }
    return rows;
}

}  // namespace

Terminal::Terminal() : signals_(watch_signals()) { take_over(); }

Terminal::~Terminal() {
    give_back();
    close(signals_);
}

void Terminal::take_over() {
    if (termios modes{}; tcgetattr(STDIN_FILENO, &modes) == 0) {
        before_ = modes;
        modes.c_lflag &= ~tcflag_t{ICANON | ECHO};
        modes.c_cc[VMIN] = 1;
        modes.c_cc[VTIME] = 0;
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
    put(enter_screen);
}

void Terminal::give_back() const {
    put(leave_screen);
    if (before_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*before_);
}

void Terminal::show(std::vector<Line> lines) {
    lines_ = std::move(lines);
    draw();
}

void Terminal::draw() {
    winsize size{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0) size = {24, 80, 0, 0};
    const std::vector<Line> rows = fitted(lines_, size.ws_col);
    page_ = std::max(size.ws_row - 1, 1);
    first_ = std::clamp<ptrdiff_t>(first_, 0, std::max<ptrdiff_t>(std::ssize(rows) - page_, 0));
    const ptrdiff_t last = std::min(first_ + page_, std::ssize(rows));

    std::string screen;
    for (ptrdiff_t i = 0; i < page_; ++i) {
        const Line row = first_ + i < last ? rows[static_cast<size_t>(first_ + i)] : Line{};
        screen +=
            fmt::format("\033[{}H\033[K{}{}\033[m", i + 1, style_codes.at(static_cast<size_t>(row.style)), row.text);
    }
    std::string footer = "q quits";
    if (std::ssize(rows) > page_) footer += fmt::format("; arrows scroll ({}-{} of {})", first_ + 1, last, rows.size());
    if (size.ws_row > 1) screen += fmt::format("\033[{}H\033[K{}", size.ws_row, front_of(footer, size.ws_col));
    put(screen);
}

bool Terminal::attend(std::chrono::milliseconds time) {
    std::array<pollfd, 2> watched{{{signals_, POLLIN, 0}, {before_ ? STDIN_FILENO : -1, POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), static_cast<int>(time.count())) <= 0) return true;
    if (!(watched[0].revents != 0 ? on_signal() : on_keys())) return false;
    draw();
    return true;
}

bool Terminal::on_signal() {
    signalfd_siginfo signal{};
    if (read(signals_, &signal, sizeof signal) != sizeof signal) return false;
    if (signal.ssi_signo != SIGTSTP) return signal.ssi_signo == SIGWINCH;
    give_back();
    kill(getpid(), SIGSTOP);
    take_over();
    return true;
}

bool Terminal::on_keys() {
    std::array<char, 64> typed{};
    const ssize_t count = read(STDIN_FILENO, typed.data(), typed.size());
    if (count <= 0) return false;
    const std::array<std::pair<std::string_view, ptrdiff_t>, 7> moves{
        {{"\033[A", -1}, {"k", -1}, {"\033[B", 1}, {"j", 1}, {"\033[5~", -page_}, {"\033[6~", page_}, {" ", page_}}};
    for (std::string_view keys(typed.data(), static_cast<size_t>(count)); !keys.empty(); keys.remove_prefix(1)) {
        if (keys.starts_with('q')) return false;
        for (const auto& [key, lines] : moves) first_ += keys.starts_with(key) ? lines : 0;
    }
    return true;
}

}  // namespace comm::top
