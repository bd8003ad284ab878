#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <internal/files.hpp>
#include <string>

namespace growing {

// A folder of its own, with the path for a job file in it.
class Folder {
public:
    Folder() { REQUIRE(mkdtemp(path_.data()) != nullptr); }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder() { std::filesystem::remove_all(path_); }

    [[nodiscard]] std::string file(const std::string& name = "job") const { return path_ + "/" + name; }
    [[nodiscard]] std::string read(const std::string& name = "job") const { return comm::contents_of(file(name)); }
    void write(const std::string& text, const std::string& name = "job") const { std::ofstream(file(name)) << text; }

private:
    std::string path_ = std::filesystem::temp_directory_path() / "libcomm-join-XXXXXX";
};

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
    REQUIRE(text.find(from) != std::string::npos);
    for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
        text.replace(at, from.size(), to);
    return text;
}

}  // namespace growing
