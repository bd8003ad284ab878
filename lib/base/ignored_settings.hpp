// Variables that look like settings and are none.
#pragma once

#include <cstdint>
#include <string>

namespace comm {

class IgnoredSettings {
public:
    // Those of this process's environment.
    IgnoredSettings();

    // Equal on ranks that have the same ones, and 0 if there are none.
    [[nodiscard]] uint32_t digest() const;
    // Writes one line, unless another rank does, or this process has been here before with the same ones.
    void warn_once(int rank, bool left_to_another_rank) const;

private:
    std::string warning_;
};

}  // namespace comm
