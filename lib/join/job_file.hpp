// The job file, by which a newcomer finds a running job. docs/growing.md gives its format.
#pragma once

#include <string>
#include <vector>

#include "lib/net/address.hpp"

namespace comm::join {

// A member that newcomers dial.
struct Contact {
    uint16_t port = 0;
    uint32_t pid = 0;
    uint64_t network = 0;  // as in ProcessInfo
    std::vector<Address> addresses;
    std::string host;

    bool operator==(const Contact&) const = default;
};

struct JobFile {
    static constexpr int format = 1;
    static constexpr size_t most_contacts = 16;

    uint64_t token = 0;
    std::vector<Contact> contacts;

    // Both throw COMM_ERR_ARGUMENT with the cause, and `read` with the path too.
    static JobFile parse(std::string_view text);
    static JobFile read(const std::string& path);

    [[nodiscard]] std::string text() const;
    // Replaces the file in one step, if it differs. It throws rather than replace any other kind of file.
    void write(const std::string& path) const;

    bool operator==(const JobFile&) const = default;
};

}  // namespace comm::join
