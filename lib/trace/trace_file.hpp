#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "lib/base/descriptor.hpp"
#include "lib/base/log.hpp"

namespace comm {

// As a JSON string in ASCII, cut short if it is very long. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

// A JSON array with one event on each line, to which any number of processes add. It is whole after every write.
// A thread writes events soon after they are added, so that little is lost with a process that is killed.
class TraceFile {
public:
    // Creates the file if need be. Throws COMM_ERR_ARGUMENT if it cannot be written, or holds something else.
    static void check(const std::string& path);

    TraceFile(std::string path, Log log);
    ~TraceFile();

    // `members` are those of one JSON object, without its braces.
    void add(std::string_view members);
    // A failure ends the trace with a warning, and the job goes on.
    void flush() noexcept;
    // Ends the trace likewise, for the exception being handled.
    void end_early() noexcept;

private:
    void run();
    void close() noexcept;

    std::string path_;
    Log log_;

    std::mutex file_mutex_;  // taken first, so that batches are written in order
    Descriptor file_;        // empty after a failure

    std::mutex mutex_;
    std::condition_variable stop_;
    std::string pending_;
    bool stopping_ = false;
    std::thread writer_;
};

}  // namespace comm
