#pragma once

namespace comm {

// Covers code that may load a library, or set up a static variable: a forked child could finish neither. A fork waits
// for it, so it must not cover a wait for peers. Guards may nest.
class ForkGuard {
public:
    // Throws if `cut_short`.
    ForkGuard();
    ForkGuard(const ForkGuard&) = delete;
    ForkGuard& operator=(const ForkGuard&) = delete;
    ~ForkGuard();

    // Has forks wait from now on. Other fork handlers whose locks a guarded thread may take must be older.
    static void install();
    // Whether the fork of this process, or of an ancestor, gave up waiting.
    [[nodiscard]] static bool cut_short();
};

}  // namespace comm
