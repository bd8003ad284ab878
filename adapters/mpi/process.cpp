#include "process.hpp"

#include <unistd.h>

#include <cctype>
#include <cstdlib>

namespace comm::mpi {

std::string setting(const char* name) {
    const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets one
    std::string word;
    for (const unsigned char letter : std::string_view(value == nullptr ? "" : value)) {
        if (std::isspace(letter) == 0 && letter != '"' && letter != '\'')
            word += static_cast<char>(std::tolower(letter));
    }
    return word;
}

void log(std::string_view level, std::string_view text) {
    std::string line = "libcomm ";
    line.append(level).append(" [rank ").append(std::to_string(process->rank)).append("] ").append(text).append("\n");
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace comm::mpi
