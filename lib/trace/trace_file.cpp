#include "lib/trace/trace_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "lib/base/system.hpp"

namespace comm {
namespace {

constexpr std::string_view file_head = "[{\"ph\":\"M\",\"name\":\"libcomm\",\"pid\":0}\n";
constexpr std::string_view end_of_event = "}\n";
constexpr std::string_view file_tail = "]\n";
constexpr size_t longest_text = 1000;
constexpr size_t longest_line = 8 * longest_text;
constexpr size_t most_pending = size_t{1} << 20;
constexpr Duration flush_period = 100ms;
constexpr Duration lock_patience = 10s;

// Removes the first character of `text`.
uint32_t take_character(std::string_view& text) {
    constexpr uint32_t replacement = 0xfffd;
    const auto first = static_cast<unsigned char>(text.front());
    text.remove_prefix(1);
    const int ones = std::countl_one(first);
    if (ones == 0) return first;
    if (ones == 1 || ones > 4) return replacement;
    uint32_t code = first & (0xffU >> ones);
    for (int taken = 1; taken < ones; ++taken, text.remove_prefix(1)) {
        if (text.empty() || (text.front() & 0xc0) != 0x80) return replacement;
        code = code << 6 | static_cast<uint32_t>(text.front() & 0x3f);
    }
    return code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? replacement : code;
}

bool set_lock(int file, short type) {
    struct flock whole{};
    whole.l_type = type;
    return fcntl(file, F_OFD_SETLK, &whole) == 0;
}

// O_APPEND is not atomic on NFS, whereas a lock also refreshes what the client has cached.
void lock_file(int file) {
    const Time deadline = Clock::now() + lock_patience;  // the holder may be frozen
    for (Duration pause = 100us; !set_lock(file, F_WRLCK); pause = std::min<Duration>(2 * pause, 20ms)) {
        if (errno != EAGAIN && errno != EACCES && errno != EINTR) throw system_error("lock it");
        if (Clock::now() >= deadline) throw Error(COMM_ERR_TIMEOUT, "another process keeps it locked");
        std::this_thread::sleep_for(pause);
    }
}

std::string read_at(int file, size_t offset, size_t most) {
    std::string text(most, '\0');
    const ssize_t bytes = pread(file, text.data(), most, static_cast<off_t>(offset));
    if (bytes < 0) throw system_error("read it");
    text.resize(static_cast<size_t>(bytes));
    return text;
}

void replace_from(int file, size_t offset, std::string_view text) {
    while (!text.empty()) {
        const ssize_t bytes = pwrite(file, text.data(), text.size(), static_cast<off_t>(offset));
        if (bytes < 0) throw system_error("write it");
        text.remove_prefix(static_cast<size_t>(bytes));
        offset += static_cast<size_t>(bytes);
    }
    if (ftruncate(file, static_cast<off_t>(offset)) != 0) throw system_error("write it");
}

// Writes after the last whole event, which mends the file if another writer died in mid-line.
void append(int file, const std::string& lines) {
    lock_file(file);
    const OnExit unlock([file] { set_lock(file, F_UNLCK); });
    struct stat status{};
    if (fstat(file, &status) != 0) throw system_error("read it");
    if (!S_ISREG(status.st_mode)) throw Error(COMM_ERR_ARGUMENT, "it is not a plain file");
    const auto size = static_cast<size_t>(status.st_size);
    if (size == 0) return replace_from(file, 0, fmt::format("{}{}{}", file_head, lines, file_tail));

    const size_t start = size - std::min(size, longest_line);
    const size_t last = read_at(file, start, longest_line).rfind(end_of_event);
    if (last == std::string::npos || read_at(file, 0, file_head.size()) != file_head) {
        throw Error(COMM_ERR_ARGUMENT, "it holds something other than a timeline (remove it, or give another path)");
    }
    replace_from(file, start + last + end_of_event.size(), lines + std::string(file_tail));
}

Descriptor open_trace(const std::string& path) {
    try {
        Descriptor file =
            Descriptor::from([&] { return ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666); });
        if (!file) throw system_error("open it for writing");
        append(file.get(), {});
        return file;
    } catch (const Error& error) {
        throw Error(COMM_ERR_ARGUMENT, "COMM_TRACE={}: {}", path, error.what());
    }
}

}  // namespace

std::string json_string(std::string_view text) {
    std::string json = "\"";
    for (text = text.substr(0, longest_text); !text.empty();) {
        const uint32_t code = take_character(text);
        if (code >= ' ' && code <= '~' && code != '"' && code != '\\') {
            json += static_cast<char>(code);
        } else if (code <= 0xffff) {
            json += fmt::format("\\u{:04x}", code);
        } else {
            json += fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
        }
    }
    return json + '"';
}

void TraceFile::check(const std::string& path) { open_trace(path); }

TraceFile::TraceFile(std::string path, Log log)
    : path_(std::move(path)),
      log_(std::move(log)),
      file_(open_trace(path_)),
      writer_(start_thread("comm-trace", [this] { run(); })) {}

TraceFile::~TraceFile() {
    {
        const std::scoped_lock lock(mutex_);
        stopping_ = true;
    }
    stop_.notify_one();
    writer_.join();
    flush();
}

void TraceFile::add(std::string_view members) {
    std::unique_lock lock(mutex_);
    pending_ += fmt::format(",{{{}{}", members, end_of_event);  // whole or not at all
    if (pending_.size() < most_pending) return;
    lock.unlock();
    flush();
}

void TraceFile::flush() noexcept {
    const std::scoped_lock in_order(file_mutex_);
    std::string lines;
    {
        const std::scoped_lock lock(mutex_);
        lines.swap(pending_);
    }
    try {
        if (file_ && !lines.empty()) append(file_.get(), lines);
    } catch (...) {
        close();
    }
}

void TraceFile::end_early() noexcept {
    flush();
    const std::scoped_lock lock(file_mutex_);
    close();
}

// Needs `file_mutex_`, and an exception that is being handled.
void TraceFile::close() noexcept {
    if (!std::exchange(file_, {})) return;
    const Error error = current_error();
    if_memory_allows(
        [&] { log_(LogLevel::warn, "this rank's timeline ends here: COMM_TRACE={}: {}", path_, error.what()); });
}

void TraceFile::run() {
    std::unique_lock lock(mutex_);
    while (!stop_.wait_for(lock, flush_period, [this] { return stopping_; })) {
        lock.unlock();
        flush();
        lock.lock();
    }
}

}  // namespace comm
