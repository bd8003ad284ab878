// Reading the system's files, for the library and comm-doctor alike.
#pragma once

#include <array>
#include <fstream>
#include <string>

namespace comm {

// Of a file such as those of /proc and /sys, or nothing if it cannot be read. Parse this rather than the stream:
// getline and >> take a failed allocation for the end of the file.
inline std::string contents_of(const std::string& path) {
    std::ifstream file(path);
    std::string contents;
    for (std::array<char, 4096> block{}; file.read(block.data(), block.size()).gcount() > 0;)
        contents.append(block.data(), static_cast<size_t>(file.gcount()));
    return contents;
}

}  // namespace comm
